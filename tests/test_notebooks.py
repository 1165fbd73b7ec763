import pytest

from tests.support import ROOT

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["captioning", "translation", "classification"])
def test_a_notebook_runs_from_top_to_bottom_and_shows_attention(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Java
    notebook = nbformat.read(ROOT / f"experiments/{name}.ipynb", 4)
    notebook.cells[1].source = notebook.cells[1].source.replace("STEPS = 0", "STEPS = 2")
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    (shown,) = (own for own in notebook.cells[-2].outputs if own.output_type == "execute_result")
    assert ("rgba(" if name == "classification" else "<img") in shown.data["text/html"]
    assert list(tmp_path.glob("runs/*/results.json"))
