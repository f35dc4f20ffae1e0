import pytest

PAIRS = [("1", "a"), ("1", "c"), ("2", "b"), ("3", "b"), ("3", "d"), ("4", "a")]


@pytest.mark.parametrize(
    ("top", "line"),
    [
        ("", "{} {}\n"),
        ("% a comment\n% 6 4\n", "{}\t{}\r\n"),
        ("# a comment\n", "{}  {} 0.5\n\n"),
        ("Arriving,Waiting\n", "{},{}\n"),
        ("boy,girl\n", "{},{}\n"),
        ("waiting;arriving\n", "{1};{0}\n"),
    ],
)
def test_edge_files(run, tmp_path, top, line):
    path = tmp_path / "edges.txt"
    path.write_text(top + "".join(line.format(*pair) for pair in PAIRS))
    result = run("match", path, "--json").json()
    assert (result["arriving"], result["maximum"]) == (4, 4)
    assert result["algorithms"]["greedy"] == {"size": 3, "ratio": 0.75}
    assert "0.750" in run("match", path).out


@pytest.mark.parametrize("text", ["1 a\n2\n3 c\n", "1 a\n2 b\n3\n", "1\n2 b\n3 c\n", "1\n2\n", ""])
def test_a_vertex_without_a_partner_is_an_error(run, tmp_path, text):
    (tmp_path / "edges.txt").write_text(text)
    result = run("match", tmp_path / "edges.txt")
    assert result.status == 2
    assert "edges.txt" in result.err


def test_a_short_line_is_named(run, tmp_path):
    (tmp_path / "edges.txt").write_text("1 a\n2\n")
    assert "line 2" in run("match", tmp_path / "edges.txt").err
