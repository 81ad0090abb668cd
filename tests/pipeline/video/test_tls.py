"""Cameras' certificates, against a real server. Every PyAV must give these same results."""

import contextlib
import hashlib
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support.live import first_error, frames_of, watch
from tests.support.patches import write_clip
from tests.support.servers import certificate, free_port, publishing, rtsp_server
from tracklane.pipeline.config.file import load_config
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.video.errors import StillWaiting
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.network import tls

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A clip with frequent keyframes, because each of the many connections here waits for one."""
    return write_clip(tmp_path_factory.mktemp("video") / "clip.mp4", g="5")


def fingerprint(file):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(file.read_text())).hexdigest()


@contextlib.contextmanager
def camera(folder, clip, files):
    """Runs a camera with the certificate and key in `files`, and yields its URLs by protocol."""
    hosts = {name: f"127.0.0.1:{free_port()}" for name in ("rtsps", "rtmp", "rtmps", "hls")}
    settings = {f"{name}Address": host for name, host in hosts.items()}
    for name in ("rtsp", "rtmp", "hls"):
        settings |= {f"{name}ServerCert": str(files[0]), f"{name}ServerKey": str(files[1]), name: True}
    settings |= {"rtspEncryption": "optional", "rtmpEncryption": "optional", "hlsEncryption": True}
    settings |= {"hlsVariant": "mpegts", "hlsAlwaysRemux": True}
    with rtsp_server(folder, password="s3cret", **settings) as url, publishing(clip, f"{url}/door"):
        frames_of(watch(f"{url}/door".replace("//", "//admin:s3cret@")), 1)
        yield {
            "rtsps": f"rtsps://admin:s3cret@{hosts['rtsps']}/door",
            "rtmps": f"rtmps://{hosts['rtmps']}/door?user=admin&pass=s3cret",
            "https": f"https://admin:s3cret@{hosts['hls']}/door/index.m3u8",
        }


def first_result(source):
    return next(item for item in watch(source) if not isinstance(item, StillWaiting))


@pytest.fixture(scope="module")
def site(tmp_path_factory, clip):
    """A camera with a certificate from an authority. Gives its URLs, and the two certificates."""
    folder = tmp_path_factory.mktemp("tls")
    authority = certificate(folder, "authority", made_out_to=None)
    own = certificate(folder, "door", authority)
    with camera(folder, clip, own) as urls:
        yield urls, authority[0], own[0]


@pytest.mark.parametrize("protocol", ["rtsps", "rtmps", "https"])
def test_each_way_to_trust_a_camera(site, protocol):
    urls, authority, own = site
    with_colons = bytes.fromhex(fingerprint(own)).hex(":").upper()
    for setting in (f"ca={authority}", f"fingerprint={with_colons}", "insecure"):
        assert isinstance(result := first_result(f"{urls[protocol]}#{setting}"), Frame), (setting, result)


@pytest.mark.parametrize("protocol", ["rtsps", "rtmps", "https"])
def test_each_refusal_says_why(site, protocol, tmp_path):
    urls, _, own = site
    stranger = certificate(tmp_path)[0]
    for setting, cause in (
        ("", "not trusted (unable to get local issuer certificate); end the URL with #ca=FILE"),
        (f"#ca={stranger}", "not trusted"),
        (f"#fingerprint={fingerprint(stranger)}", "does not have the fingerprint given"),
    ):
        error = first_error(watch(urls[protocol] + setting))
        assert cause in error and fingerprint(own) in error and "s3cret" not in error


def test_the_systems_authorities_are_trusted(site, monkeypatch):
    urls, authority, _ = site
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    assert isinstance(first_result(urls["rtsps"]), Frame)


def test_a_fingerprint_holds_for_the_connection_that_carries_the_password(site, tmp_path, monkeypatch):
    """The right certificate is shown when it is looked at, and another to FFmpeg."""
    seen = certificate(tmp_path)[0]
    monkeypatch.setattr(
        tls, "_fetch_pinned_once", lambda _: tls._PinnedCertificate(seen.read_text(), "127.0.0.1")
    )
    assert "fingerprint given" in first_error(watch(f"{site[0]['rtsps']}#fingerprint={fingerprint(seen)}"))


def test_a_factory_certificate_for_another_name(tmp_path, clip):
    own = certificate(tmp_path, "IPC-0042", made_out_to=None)
    with camera(tmp_path, clip, own) as urls:
        assert "self-signed" in first_error(watch(urls["rtsps"]))
        assert "another host name" in first_error(watch(f"{urls['rtsps']}#ca={own[0]}"))
        assert isinstance(first_result(f"{urls['rtsps']}#fingerprint={fingerprint(own[0])}"), Frame)


def test_an_expired_certificate(tmp_path, clip):
    own, key = certificate(tmp_path)
    Path("index").touch()
    Path("ca.cnf").write_text(
        "[ca]\ndefault_ca=d\n[d]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\ndefault_md=sha256\n"
        "policy=p\n[p]\ncommonName=supplied\n"
    )
    dates = "-startdate 20200101000000Z -enddate 20210101000000Z"
    for step in (
        f"req -new -key {key} -subj /CN=old -out old.csr",
        f"ca -config ca.cnf -batch -notext -selfsign -keyfile {key} -in old.csr -out {own} {dates}",
    ):
        subprocess.run(["openssl", *step.split()], check=True, capture_output=True)
    with camera(tmp_path, clip, (own, key)) as urls:
        assert "has expired" in first_error(watch(f"{urls['rtsps']}#fingerprint={fingerprint(own)}"))
        assert isinstance(first_result(f"{urls['rtsps']}#insecure"), Frame)


def test_a_ca_file_is_found_from_where_it_was_named(tmp_path):
    Path("site").mkdir()
    file = certificate(tmp_path / "site")[0]
    Path("site/cameras.yaml").write_text("cameras:\n  door: rtsps://127.0.0.1/1#ca=certificate.pem\n")
    in_file = load_config(Path("site/cameras.yaml")).cameras["door"].source
    typed = make_camera("door", "rtsps://127.0.0.1/1#ca=site/certificate.pem", CameraOptions()).source
    assert in_file == typed == f"rtsps://127.0.0.1/1#ca={file}"
