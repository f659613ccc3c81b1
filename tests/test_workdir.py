"""No command replaces or deletes what it did not write."""

import pytest

from ortho_jax import InputError, storage
from ortho_jax.workdir import open_workdir


def write(path, files, command="transfer", overwrite=True):
    with open_workdir(path, command, overwrite=overwrite) as workdir, workdir.staged() as folder:
        for name, text in files.items():
            storage.write_atomically(folder / name, text)


def visible(path):
    return {file.relative_to(path).as_posix(): file.read_text() for file in path.rglob("[!.]*") if file.is_file()}


def test_a_rerun_replaces_its_own_files_and_keeps_the_users(tmp_path):
    write(tmp_path, {"results.json": "1", "figures/old.svg": "1", "figures/edited.svg": "1"})
    (tmp_path / "test_predictions.csv").write_text("mine")
    (tmp_path / "figures/edited.svg").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, {"results.json": "2"}, overwrite=False)
    write(tmp_path, {"results.json": "2"})
    assert visible(tmp_path) == {"results.json": "2", "test_predictions.csv": "mine", "figures/edited.svg": "mine"}


@pytest.mark.parametrize("ran_before", [False, True])
@pytest.mark.parametrize("name", ["config.json", "report.html", "figures/roc.svg"])
def test_a_users_file_of_the_same_name_stops_the_command(tmp_path, name, ran_before):
    files = {"results.json": "1", name: "1"}
    if ran_before:
        write(tmp_path, files)
    storage.write_atomically(tmp_path / name, '{"mine": true}')
    before = visible(tmp_path)
    with pytest.raises(InputError, match=name):
        write(tmp_path, files)
    with pytest.raises(InputError, match=name), open_workdir(tmp_path, "transfer", [name], overwrite=True):
        pass
    assert visible(tmp_path) == before


def test_a_users_file_in_the_place_of_a_folder_costs_no_result(tmp_path):
    write(tmp_path, {"results.json": "1"})
    (tmp_path / "figures").write_text("mine")
    with pytest.raises(InputError, match="holds figures,"):
        write(tmp_path, {"results.json": "2", "figures/roc.svg": "2"})
    assert visible(tmp_path) == {"results.json": "1", "figures": "mine"}


def test_reserved_files_may_change_and_only_they_are_removed(tmp_path):
    storage.write_atomically(tmp_path / "logs/theirs", "mine")
    with open_workdir(tmp_path, "train") as workdir:
        workdir.reserve("logs/ours")
        (tmp_path / "logs/ours").write_text("epoch 1")
        with pytest.raises(InputError, match="logs/theirs"):
            workdir.reserve("logs/theirs")
    with open_workdir(tmp_path, "train") as workdir:
        workdir.remove("logs/*")
    assert visible(tmp_path) == {"logs/theirs": "mine"}


def test_a_workdir_serves_one_command_and_one_process(tmp_path):
    write(tmp_path, {"results.json": "1"})
    with pytest.raises(InputError, match="another command, transfer"):
        write(tmp_path, {}, "analyze")
    with open_workdir(tmp_path, "transfer", overwrite=True), pytest.raises(InputError, match="Another run"):
        write(tmp_path, {})


@pytest.mark.parametrize("tested", [0, 5])
def test_a_workdir_without_a_ledger_is_known_by_its_config(tmp_path, tested):
    storage.write_json(tmp_path / "config.json", {"config": {"recipe": "default", "backbones": []}})
    storage.write_json(tmp_path / "results.json", {"num_test_images": tested})
    for name in ("predictions.csv", "test_predictions.csv"):
        (tmp_path / name).write_text("old")
    write(tmp_path, {"results.json": "new", "predictions.csv": "new"})
    assert ("test_predictions.csv" in visible(tmp_path)) == (not tested)
    assert visible(tmp_path)["predictions.csv"] == "new"
