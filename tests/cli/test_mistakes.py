import pytest

from ortho_jax.cli import main


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("train --config=ocnn_resnet --config.penalty.wieght=0", "Did you mean penalty.weight"),
        ("train --config=ocnn_resnet --config.num_epochs=ten", "takes a value like 200"),
        ("train --config=ocnn_resnet --config.batch_size 0", "at least 1"),
        ("train --config=ocnn_resnet --config.data.source=digits: --config.model.name=vgg", "Known: resnet20"),
        ("train --config=ocnn_resnet --config.data.source=digits: --config.data.image_size=8", "at least 32x32"),
        ("train --config=ocnn_resnet --config.penalty.method=nope", "Known: auto"),
        ("train --config=resnet", "one of: baseline_densenet"),
        ("train --config=quickstart", "study command"),
        ("train --config=finetune_resnet18", "data.source"),
        ("study --config=ocnn_resnet", "train command"),
        ("study --config=residual:tiny", "error: Unknown edition 'tiny'. Known: full, small"),
        ("transfer --data=nowhere", "does not exist"),
        ("transfer --data=digits: --recipie=svm", "did you mean --recipe"),
        ("transfer --data=digits:0 --backbone=resnet", "two classes"),
        ("transfer --data=digits: --backbone=resnet", "timm/resnet50.a1_in1k"),
        ("predict --model=. --data=digits:", "finished transfer"),
        ("study --config=residual:small", "--config.data_dir=DIR"),
        ("study --config=quickstart --config.seeds=1,1", "distinct"),
        ("study --config=quickstart --config.train.model.name=vgg", "Known: resnet20"),
        ("study --config=quickstart --config.train.penalty.weight=1", "Every arm sets its own penalty.weight"),
        ("study --config=quickstart --config.train.seed=1", "from its own field 'seeds'"),
        ("transfer", "--data"),
    ],
)
def test_mistakes_get_one_line(argv, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(argv.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
