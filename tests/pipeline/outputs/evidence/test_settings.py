from pathlib import Path

import pytest

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import load_config, write_config
from tracklane.pipeline.domain.evidence import ClipLength
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.evidence.paths import clip_path, snapshot_path

CROSSING = EventMessage(1, "door", "run", 7, 86400.5, "run-12", "line_crossed")


def config_of(evidence, defaults="", top="", more=""):
    camera = f"door: {{source: 'rtsp://camera.example/sub', evidence: {evidence}, {more}}}"
    Path("config.yaml").write_text(f"{top}\ndefaults: {{evidence: {defaults}}}\ncameras: {{{camera}}}")
    return load_config(Path("config.yaml"))


def settings_of(*arguments):
    config = config_of(*arguments)
    return config.cameras["door"].over(config.defaults).evidence


@pytest.mark.parametrize(
    ("written", "defaults", "snapshot", "clip"),
    [
        ("yes", "", True, False),
        ("{events: Line Crossed}", "", True, False),
        ("{events: [zone_entered], clip: true}", "", False, False),
        ("{clip: {Before: 2}, snapshot: no}", "", False, True),
        ("{blur: person}", "", False, False),
        ("{blur: person}", "{clip: true}", True, True),
        ("off", "{clip: true}", False, False),
    ],
)
def test_evidence_is_stored_only_when_it_is_asked_for(written, defaults, snapshot, clip):
    settings = settings_of(written, defaults)
    assert (settings.wants_snapshot(CROSSING), settings.wants_clip(CROSSING)) == (snapshot, clip)


def test_a_camera_keeps_the_blur_of_the_defaults_unless_it_says_otherwise():
    settings = settings_of("{clip: {before: 2}}", "{blur: 'person, car'}")
    assert (settings.blur, settings.clip_length) == (("person", "car"), ClipLength(before=2, after=5))
    assert settings_of("{blur: []}", "{blur: person}").blur == ()


def test_the_settings_survive_being_written():
    config = config_of("{events: zone_left, clip: {after: 1}, blur: [person]}", "no")
    Path("again.yaml").write_text(write_config(config)[0])
    assert load_config(Path("again.yaml")) == config


@pytest.mark.parametrize(
    ("written", "top", "words"),
    [
        ("{events: [zone_enterd]}", "", "zone_entered"),
        ("{clip: {before: 600}}", "", "<= 60"),
        ("{clip: 5}", "", "clip"),
        ("{annotated: true}", "", "unknown setting"),
        ("yes", "evidence: {blur: [person]}", "under `defaults`"),
    ],
)
def test_bad_settings_are_refused(written, top, words):
    with pytest.raises(UserError, match=words):
        config_of(written, top=top)


@pytest.mark.parametrize("camera", ["..", ".", "a/../../b", "door"])
def test_a_cameras_name_cannot_leave_its_folder(camera, tmp_path):
    path = snapshot_path(tmp_path, camera, CROSSING).resolve()
    assert path.parents[2] == tmp_path / "evidence" and path.parts[-2:] == ("1970-01-02", "run-12.jpg")
    assert clip_path(tmp_path, camera, CROSSING).name == "run-12.mp4"
