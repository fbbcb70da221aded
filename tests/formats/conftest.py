import pytest

from streamguard.formats import FORMATS
from tests.formats.support import FIXTURES, cases_in


@pytest.fixture(
    params=[(source, name) for source in ("fixtures", "recordings") for name in FORMATS],
    ids="-".join,
)
def cases(request):
    """One format's responses: ours, or the outside recordings."""
    source, name = request.param
    folder = FIXTURES if source == "fixtures" else request.getfixturevalue("shared") / "streams"
    found = cases_in(folder / name)
    assert found
    return found
