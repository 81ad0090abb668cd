from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from pipeline.cameras import check_name, file_stem
from pipeline.intake import split_argument
from pipeline.sources import Kind, expand, kind_of, readings, redact, without_secrets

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
