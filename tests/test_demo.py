import hashlib
import json

from tests import commands


def test_the_demo_trains_exports_compares_and_ends_with_the_page(tmp_path):
    done = commands.run("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "edgeopt-demo"
    rows = json.loads((folder / "bench.json").read_text())["results"]
    assert len(rows) == 24
    for row in rows:
        content = (folder / "exported" / row["model"]).read_bytes()
        assert hashlib.sha256(content).hexdigest() == row["sha256"]
        assert (folder / "trained" / f"{row['activation']}.keras").is_file()
        assert (row["bn_ops_run"] == 0) is row["fused"]
        assert row["accuracy"] > 0.9
        assert f"{row['accuracy']:.1%}" in done.stdout
    # Neither fusing nor the format changes a prediction.
    assert len({(row["activation"], row["accuracy"]) for row in rows}) == 4
    assert (folder / "bench.png").read_bytes().startswith(b"\x89PNG")
    assert "What fusing BatchNorm gains" in done.stdout
    study = json.loads((folder / "study.json").read_text())
    assert len(study["candidates"]) == 8
    assert study["shipment"]["test_score"] > 0.9
    assert all((tmp_path / path).is_file() for path in study["shipment"]["exports"])
    assert "Pareto front" in (folder / "study.html").read_text()
    assert done.stdout.rstrip().endswith("study.html")
    rules = [line for line in done.stdout.splitlines() if "──" in line]  # one for each table
    assert len(rules) == 4
    assert max(map(len, rules)) <= 80
