"""Sources and camera names: their kinds, their variables, and keeping their passwords hidden."""

from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import CameraSection, Config, write_config
from tracklane.pipeline.config.intake import split_argument
from tracklane.pipeline.domain.cameras import check_name, file_stem
from tracklane.pipeline.domain.redaction import hide_secrets, redact, unredact, without_secrets
from tracklane.pipeline.domain.sources import Kind, check_source, expand, kind_of, readings

passwords = st.text("Zq7@#/:?&= ", min_size=1).map(lambda text: f"Zq{text}")


@given(passwords, st.booleans())
def test_a_password_reaches_the_camera_and_nothing_else(password, encoded):
    source = f"rtsp://admin:{quote(password, safe='') if encoded else password}@camera.example:554/main?x=1"
    url = urlsplit(expand(source))
    assert (unquote(url.password), url.hostname, url.port, url.query) == (
        password,
        "camera.example",
        554,
        "x=1",
    )
    assert redact(source) == "rtsp://admin:***@camera.example:554/main?x=1"
    assert split_argument(source) == ("camera.example-main", source)


@given(st.text("Zq7@#/:%25", min_size=1), st.sampled_from(["admin", "john.doe"]), st.booleans())
def test_one_of_the_readings_has_the_password_and_an_export_has_none(password, user, encoded):
    source = f"rtsp://{user}:{quote(password, safe='') if encoded else password}@10.0.0.5/main"
    found = [(unquote(url.password), url.hostname) for url in map(urlsplit, readings(source))]
    assert (password, "10.0.0.5") in found[: 1 if encoded or set(password) & set("@#/") else 2]
    assert without_secrets(source, "P") == (f"rtsp://{user}:${{P}}@10.0.0.5/main", ["P"])


@given(passwords)
def test_a_hidden_password_is_put_back_only_for_its_own_server(password):
    source = f"rtsp://admin:{password}@camera.example:554/main"
    assert unredact("rtsp://admin:***@camera.example:554/sub", source) == source.replace("main", "sub")
    assert unredact("rtsp://admin:new@other.example/", source) == "rtsp://admin:new@other.example/"
    for elsewhere in (
        "rtsp://admin:***@other.example:554/main",
        "rtsp://admin:***@camera.example:8554/main",
        "http://admin:***@camera.example:554/main",
        "rtsp://camera.example:554/***",
        "rtsp://admin:***@camera.example:554/***",
        "rtsp://admin:***@camera.example:554@other.example/",
    ):
        assert unredact(elsewhere, source) is None


@pytest.mark.parametrize("password", ["50%25", "a%zz", "p@ss/w:rd#", "${OTHER}"])
def test_a_variable_is_taken_literally(password, monkeypatch):
    monkeypatch.setenv("SECRET", password)
    assert unquote(urlsplit(expand("rtsp://admin:${SECRET}@camera.example/")).password) == password


@pytest.mark.parametrize(
    "source",
    [
        "http://camera.example/flv?user=admin&password=Zq7&channel=1",
        "rtsp://camera.example/user=admin_password=Zq7_channel=1.sdp",
        "http://camera.example/video?user=a&pwd=Zq@Zq",
        "https://Zq7@camera.example/live",
    ],
)
def test_passwords_elsewhere_in_a_url_are_hidden(source):
    assert "Zq" not in redact(source) and "Zq" not in split_argument(source)[0]


def test_an_at_sign_in_a_path_is_left_alone():
    assert expand("RTSP://camera.example:554/live@2") == "rtsp://camera.example:554/live@2"


def test_names_and_kinds():
    Path("a=b.mp4").touch()
    assert split_argument("a=b.mp4") == ("a=b", "a=b.mp4")
    assert split_argument("door=rtsp://h/x?a=b") == ("door", "rtsp://h/x?a=b")
    assert [split_argument(source)[0] for source in ("0", "/dev/video2", "dir/clip.v2.mp4")] == [
        "video0",
        "video2",
        "clip.v2",
    ]
    assert [kind_of(source) for source in ("0", "rtsps://h", "https://h", "0.mp4")] == [
        Kind.DEVICE,
        Kind.RTSP,
        Kind.HTTP,
        Kind.PATH,
    ]


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\x1b[2J", "}x", "x" * 201])
def test_bad_names_are_refused(name):
    with pytest.raises(UserError):
        check_name(name)


@given(
    st.lists(
        st.lists(st.sampled_from(["a", "/", "%", "2F", "2E", ".", "events", ".events"]), min_size=1).map(
            "".join
        ),
        unique=True,
    )
)
def test_no_two_cameras_share_a_file(names):
    files = [file_stem(name) + suffix for name in names for suffix in (".jsonl", ".events.jsonl")]
    assert len(set(files)) == len(files) and not any("/" in file for file in files)


@given(passwords.filter(lambda text: "@" not in text), st.sampled_from(["", " ", ":", "/"]))
def test_a_password_without_its_at_sign_is_hidden_and_refused(password, instead):
    for source in (f"{scheme}john:{password}{instead}10.0.0.5:554/main" for scheme in ("rtsp://", "")):
        assert "Zq" not in redact(source)
        with pytest.raises(UserError) as raised:
            check_source(source)
        assert "Zq" not in str(raised.value)


@given(st.text("Zq7@#/:'\"\\ ", min_size=1).map(lambda text: f"Zq{text}Zq"))
def test_a_password_is_taken_out_of_a_message_however_that_quotes_it(password):
    source = f"rtsp://admin:{password}@10.0.0.5/main"
    message = hide_secrets(f"({source}) {source!r} {Path(source)}", ["door", source])
    assert "Zq" not in message and message.count("admin:***@10.0.0.5/main") == 3


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("rtsp://10.0.0.5:554/main", None),
        ("rtsp://[::1]:554/main", None),
        ("rtsp://camera.example:${PORT}/main", None),
        ("redis+sentinel://a:26379,b:26379/site", None),
        ("srt://camera.example:9000?streamid=door", None),
        ("/video/08:30.mp4", None),
        ("rtsp://admin:12345/10.0.0.5", "rtsp://admin:***"),
        ("srt://h:9000?streamid=read:door:u:p&passphrase=Zq7", "srt://h:9000?streamid=***&passphrase=***"),
        ("https://h/live?token=Zq7#ca=/etc/key=1.pem", "https://h/live?token=***#ca=/etc/key=1.pem"),
    ],
)
def test_only_secrets_are_hidden(source, shown):
    assert redact(source) == (shown or source)


def test_an_encoded_variable_is_not_filled_in(monkeypatch):
    monkeypatch.setenv("SECRET", "Zq7")
    assert not any("Zq7" in each for each in readings("rtsp://admin:%24%7BSECRET%7D@10.0.0.5/main"))


@pytest.mark.parametrize(
    "name", ["rtsp://admin:Zq7@10.0.0.5/main", "admin:Zq7@10.0.0.5", "rtsp://admin:Zq7.5/1"]
)
def test_a_source_cannot_become_a_name(name):
    with pytest.raises(UserError, match="it is a source") as raised:
        check_name(name)
    assert "Zq7" not in str(raised.value)


def test_an_export_never_gives_a_camera_the_variable_of_another():
    sources = {"door": "rtsp://a:typed@10.0.0.6/", "front": "rtsp://a:${DOOR_PASSWORD}@10.0.0.5/"}
    text, variables = write_config(Config(cameras={k: CameraSection(source=v) for k, v in sources.items()}))
    assert text.count("${DOOR_PASSWORD}") == 1 and variables == ["CAMERA_1_DOOR_PASSWORD"]
