import subprocess
import sys

import pytest

from streamguard.policy.helpers import host_in, host_is_private, path_clean, path_within, url_host


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("HTTPS://Example.COM.:8443/a", "example.com"),
        ("https://example.com@evil.io/", "evil.io"),
        ("https://evil.io/#@example.com", "evil.io"),
        ("example.com:8080/a?next=http://evil.io", "example.com"),
        ("http://%65vil。io", "evil.io"),
        ("http://bücher.de", "xn--bcher-kva.de"),
        ("http://2130706433/", "127.0.0.1"),
        ("http://0x7f.1/", "127.0.0.1"),
        ("http://[::ffff:10.0.0.1]/", "10.0.0.1"),
    ],
)
def test_url_host(url, host):
    assert url_host(url) == host


@pytest.mark.parametrize(
    "url",
    ["https://evil.io\\@example.com", "file:///etc", "http:evil.io", "", "//a%2fb.io", "//faß.de"],
)
def test_an_ambiguous_url_is_an_error(url):
    with pytest.raises(ValueError):
        url_host(url)


def test_host_in():
    hosts = ["Example.com", "*.corp.io"]
    assert all(host_in(url, hosts) for url in ("https://example.com/x", "//a.b.corp.io"))
    outside = ("example.com.evil.io", "evilcorp.io", "evil.io/example.com", "a.example.com")
    assert not any(host_in(url, hosts) for url in outside)


def test_host_is_private():
    private = ("localhost", "http://10.1", "//[fe80::1]", "db.internal", "http://0", "192.168.1.1")
    assert all(map(host_is_private, private))
    assert not any(map(host_is_private, ("example.com", "http://8.8.8.8")))


@pytest.mark.parametrize(
    ("path", "folder", "inside"),
    [
        ("/srv/app/./a/../b", "/srv/app/", True),
        ("/srv/app", "/srv/app", True),
        ("/srv/app/../../etc/passwd", "/srv/app", False),
        ("/srv/application", "/srv/app", False),
        ("//etc//passwd", "/etc", True),
        ("/a", "/", True),
        ("c:\\Users\\..\\WINDOWS\\x", "C:/Windows", True),
        ("~/a/../.ssh/id", "~/.ssh", True),
        ("notes/a", ".", True),
        ("/notes/a", ".", False),
    ],
)
def test_path_within(path, folder, inside):
    assert path_within(path, folder) == inside


def test_a_path_that_climbs_needs_a_base():
    assert path_within("../../etc/passwd", ["/etc"], "/srv/app")
    assert path_clean("a/../../b", "/srv/app") == "/srv/b"
    for path in ("../../etc/passwd", "~/../../etc", "file:///etc/passwd", "/a\0"):
        with pytest.raises(ValueError):
            path_within(path, "/etc")


@pytest.mark.parametrize("order", [1, -1])
def test_the_application_can_import_cel_too(order):
    steps = ["from streamguard.policy.conditions import Condition; Condition('true')", "import cel"]
    code = "; ".join([*steps[::order], "assert cel.evaluate('1 + 1') == 2"])
    subprocess.run([sys.executable, "-c", code], check=True)
