"""The example scripts, each of which checks its own result."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "sw" / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def test_first_matmul_on_the_rtl(capsys):
    assert "correct: 6,291,456 MACs" in output_of("first_matmul.py", capsys)


def test_double_buffered_gemm_on_the_rtl(capsys):
    share = output_of("double_buffered_gemm.py", capsys).split()[-3]
    assert float(share.rstrip("%")) > 85


def test_llama_layer_on_the_rtl(capsys):
    assert "bit for bit" in output_of("llama_layer.py", capsys)


def test_a_fused_kernel_in_under_30_lines(capsys):
    assert "correct" in output_of("fused_kernel.py", capsys)
    assert len((EXAMPLES / "fused_kernel.py").read_text().splitlines()) < 30


@pytest.mark.parametrize("flags", [["--model"], pytest.param([], marks=pytest.mark.full)])
def test_gathering_beside_reducing(capsys, monkeypatch, flags):
    monkeypatch.setattr("sys.argv", ["gather_or_reduce.py", *flags])
    rows = [line.split() for line in output_of("gather_or_reduce.py", capsys).splitlines()[1:]]
    assert len(rows) == 12
    assert all((cycles == "-") == bool(flags) and traffic != "0" for *_, cycles, traffic in rows)


def test_bert_tiny_on_the_rtl(capsys):
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        assert "bit for bit" in output_of("bert_tiny_ffn.py", capsys)
    except LocalEntryNotFoundError:
        pytest.skip("offline, and BERT-tiny is not in the local cache")
