"""The published models that `--model` knows by name, each pinned to the exact files of its makers."""

from dataclasses import dataclass
from pathlib import Path

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.manifest import Size

FASTEST_MODEL = "yolox-nano"
"""The model to suggest when a machine cannot keep up."""

_YOLOX_RELEASE = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"


@dataclass(frozen=True)
class OnnxDownload:
    """An ONNX file on the web, trained on COCO's 80 classes and pinned by its checksum."""

    url: str
    sha256: str

    def __str__(self) -> str:
        return self.url

    def fetch(self, folder: Path) -> Path:
        """Returns the file's path in `folder`, after downloading it unless it is there and intact.

        The file gets its name only once its checksum is right, so several processes may fetch at once.
        """
        # It and its HTTP client are heavy, and a cached model needs neither.
        import pooch  # noqa: PLC0415

        pooch.get_logger().setLevel("WARNING")
        file_name = self.url.rpartition("/")[2]
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", file_name, folder))
        except OSError as error:  # The HTTP client's errors are among these.
            raise UserError(
                f"Cannot download {self.url}: {cause_of(error)}\n"
                "Try again, or fetch that file in another way and give it as the model."
            ) from error
        except ValueError as error:
            raise UserError(
                f"The download of {self.url} has the wrong checksum, and was discarded. "
                "It was cut short or altered on the way, or its makers have replaced it."
            ) from error


@dataclass(frozen=True)
class HubRepository:
    """A Hugging Face repository, pinned by a commit hash.

    Its bundle is cached under the repository's name, so raise `store._IMPORT_REVISION` with a new hash.
    """

    name: str
    revision: str

    def __str__(self) -> str:
        return f"https://huggingface.co/{self.name}"


@dataclass(frozen=True, kw_only=True)
class PublishedModel:
    """A model that is known by name, with the facts that its makers publish."""

    name: str
    """In lower case."""
    licence: str
    coco_ap: float
    """Box AP on COCO val2017, in per cent."""
    size: Size
    """The input size at which `coco_ap` was measured."""
    source: OnnxDownload | HubRepository


PUBLISHED_MODELS = (
    PublishedModel(
        name=FASTEST_MODEL,
        licence="Apache-2.0",
        coco_ap=25.8,
        size=Size(416, 416),
        source=OnnxDownload(
            f"{_YOLOX_RELEASE}/yolox_nano.onnx",
            "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
        ),
    ),
    PublishedModel(
        name="yolox-tiny",
        licence="Apache-2.0",
        coco_ap=32.8,
        size=Size(416, 416),
        source=OnnxDownload(
            f"{_YOLOX_RELEASE}/yolox_tiny.onnx",
            "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
        ),
    ),
    PublishedModel(
        name="yolox-s",
        licence="Apache-2.0",
        coco_ap=40.5,
        size=Size(640, 640),
        source=OnnxDownload(
            f"{_YOLOX_RELEASE}/yolox_s.onnx",
            "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
        ),
    ),
    PublishedModel(
        name="dfine-nano",
        licence="Apache-2.0",
        coco_ap=42.8,
        size=Size(640, 640),
        source=HubRepository("ustc-community/dfine-nano-coco", "066438d3d8f0da137a37b38fdf3368fd4afceced"),
    ),
    PublishedModel(
        name="dfine-small",
        licence="Apache-2.0",
        coco_ap=48.5,
        size=Size(640, 640),
        source=HubRepository("ustc-community/dfine-small-coco", "f79e65b5fbb33ceb9d3ebba042955d7410c608f8"),
    ),
    PublishedModel(
        name="rtdetr-v2",
        licence="Apache-2.0",
        coco_ap=48.1,
        size=Size(640, 640),
        source=HubRepository("PekingU/rtdetr_v2_r18vd", "5650961749fa93567c0d46fc7f43ea4f9e914107"),
    ),
    PublishedModel(
        name=DEFAULT_MODEL,
        licence="Apache-2.0",
        coco_ap=42.0,
        size=Size(800, 1333),
        source=HubRepository(DEFAULT_MODEL, "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"),
    ),
)


def find_published(name: str) -> PublishedModel | None:
    """Returns the published model of this name, in any letter case."""
    return next((model for model in PUBLISHED_MODELS if model.name == name.lower()), None)


def published_names() -> list[str]:
    return [model.name for model in PUBLISHED_MODELS]


def pinned_revision(repository: str) -> str | None:
    """Returns the commit hash at which a Hugging Face repository is pinned, if it is."""
    for model in PUBLISHED_MODELS:
        if isinstance(model.source, HubRepository) and model.source.name == repository:
            return model.source.revision
    return None
