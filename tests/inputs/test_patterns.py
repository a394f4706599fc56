"""The node's matcher agrees with pathspec, and the roots of a selection hold all that it takes."""

from hypothesis import given, settings
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from airflow_mltrain.launcher.protocol.selection import parents
from airflow_mltrain.storage.patterns import select

PARTS = st.sampled_from(["a", "b", "a.csv", "b c"])
NAMES = st.lists(PARTS, min_size=1, max_size=4).map("/".join)
PATTERNS = st.lists(
    st.tuples(
        st.sampled_from(["", "", "/", "!", "!/"]),
        st.lists(PARTS | st.sampled_from(["*", "**", "*.csv", "[ab]"]), min_size=1, max_size=3).map(
            "/".join
        ),
        st.sampled_from(["", "/"]),
    ).map("".join),
    max_size=3,
)


@settings(max_examples=1500)
@given(PATTERNS, PATTERNS, NAMES)
def test_a_name_is_taken_as_pathspec_says_and_lies_where_we_look(include, exclude, name):
    selection = select(include, exclude)
    is_in, is_out = (GitIgnoreSpec.from_lines(each).match_file(name) for each in (include, exclude))

    assert selection.takes(name) == ((is_in or not include) and not is_out)
    if selection.takes(name):
        roots = selection.roots
        assert name in roots.files or set(parents(name)) & set(roots.folders)
        assert not any(map(selection.skips_folder, parents(name)[:-1]))
