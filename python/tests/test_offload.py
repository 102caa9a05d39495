"""`stowage.offload` on the CPU, where kernels are real."""

import copy
import ctypes
import gc
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from torch import nn

import stowage

MIB = 1 << 20
stowage.use_torch_cpu("retry_timeout=20ms")


@pytest.fixture(autouse=True)
def _with_no_limit_afterwards() -> Iterator[None]:
    torch.manual_seed(0)
    yield
    stowage.set_limit("host", None)
    gc.collect()


def leave_room(room: int) -> None:
    stowage.set_limit("host", stowage.stats("host").live_bytes + room)


def generate(model: nn.Module) -> torch.Tensor:
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 0, "eos_token_id": None}
    prompt = torch.tensor([[464, 3139, 286, 4881, 318]], device=model.device)
    output = model.generate(prompt, output_logits=True, return_dict_in_generate=True, **options)
    return torch.cat([*output.logits, output.sequences], dim=1)


def classify(model: nn.Module) -> torch.Tensor:
    with torch.inference_mode():
        return model(torch.linspace(-1, 1, 3 * 224 * 224).view(1, 3, 224, 224)).logits


@pytest.mark.parametrize(
    ("name", "kind", "run"),
    [
        ("distilbert/distilgpt2", transformers.AutoModelForCausalLM, generate),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM, generate),
        ("microsoft/resnet-50", transformers.AutoModelForImageClassification, classify),
    ],
)
def test_real_models_give_the_same_outputs_under_60_percent_of_their_weights(
    name: str, kind: type, run: Callable[[nn.Module], torch.Tensor]
) -> None:
    model = kind.from_pretrained(name)
    # A kernel's rounding may depend on alignment, which weights in a mapped file lack.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    expected, size = run(model), sum(parameter.nbytes for parameter in model.parameters())
    offloaded = stowage.offload(model, "cpu")
    stowage.set_limit("host", size * 6 // 10)
    assert all(torch.equal(run(model), expected) for _ in range(2))
    stats = offloaded.stats()
    assert size * 3 // 10 < stats.held_bytes < size * 6 // 10 and stats.uploaded_bytes > size
    print(f"{name}: the same outputs, with {size / MIB:.0f} MiB of weights under", end=" ")
    print(f"a limit of {size * 0.6 / MIB:.0f} MiB")


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(512, 512), nn.BatchNorm1d(512)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.norm(self.linear(x)).tanh()


class Tangled(nn.Module):
    """It has tied weights, buffers, and a parent that reads its children's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.scale = nn.Embedding(512, 512), nn.Parameter(torch.rand(512))
        self.blocks = nn.ModuleList(Block() for _ in range(8))
        self.head = nn.Linear(512, 512, bias=False)
        self.head.weight = self.words.weight
        self.register_buffer("table", torch.rand(512, 512).t())

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        early = self.blocks[1].linear.weight.T[:, :3].unflatten(0, (2, 256)).contiguous()
        kept = self.blocks[2].linear.weight.narrow(0, 4, 2).to(torch.float32).reshape(-1)
        x = self.words(tokens) * self.scale
        for block in self.blocks:
            x = block(x)
        return self.head(x @ self.table / 512) + early.sum() + kept[::2]


TOKENS = torch.tensor([1, 2, 3])


def tangled() -> tuple[Tangled, Tangled, stowage.Offloaded]:
    """An offloaded model with room for a third of its weights, after an ordinary twin."""
    twin = Tangled().eval()
    model = copy.deepcopy(twin)
    offloaded = stowage.offload(model, "cpu")
    leave_room(4 * MIB)
    return twin, model, offloaded


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_weights_are_right_wherever_they_are_read(mode: Callable[[], Any]) -> None:
    twin, model, offloaded = tangled()
    with mode():
        assert all(torch.equal(model(TOKENS), twin(TOKENS)) for _ in range(3))
        views = [block.linear.weight[7] for block in model.blocks]
        offloaded.trim()
        assert offloaded.stats().held_bytes == 0
        for view, block in zip(views, twin.blocks, strict=True):
            assert torch.equal(view, block.linear.weight[7])
            assert (
                view.tolist() == view.detach().numpy().tolist() == block.linear.weight[7].tolist()
            )
        biases = [torch.cat([block.linear.bias for block in one.blocks]) for one in (model, twin)]
        assert torch.equal(*biases)
        values, indices = model.blocks[0].linear.bias, torch.arange(512)[None]
        sparse = torch.sparse_coo_tensor(indices, values, check_invariants=True)
        offloaded.trim()
        assert torch.equal(sparse.to_dense(), twin.blocks[0].linear.bias)
    assert model.head.weight is model.words.weight
    assert isinstance(model.scale, nn.Parameter)


def test_a_compiled_model_gives_the_same_outputs() -> None:
    twin, model, _ = tangled()
    with torch.no_grad():
        compiled = torch.compile(model, backend="aot_eager")
        assert all(torch.equal(compiled(TOKENS), twin(TOKENS)) for _ in range(2))


def test_small_buffers_can_be_written() -> None:
    twin, model, _ = tangled()
    with torch.no_grad():
        assert torch.equal(model.train()(TOKENS), twin.train()(TOKENS))
    assert torch.equal(model.blocks[3].norm.running_mean, twin.blocks[3].norm.running_mean)


def test_state_dicts_copies_and_pickles_have_the_weights(tmp_path: Path) -> None:
    twin, model, offloaded = tangled()
    stowage.set_limit("host", None)
    state, file = model.state_dict(), io.BytesIO()
    assert offloaded.stats().uploaded_bytes == 0
    torch.save(state, file)
    file.seek(0)
    torch.testing.assert_close(torch.load(file), twin.state_dict(), rtol=0, atol=0)
    torch.save(model, tmp_path / "model")
    for other in [copy.deepcopy(model), torch.load(tmp_path / "model", weights_only=False)]:
        assert torch.equal(other(TOKENS), twin(TOKENS))
        assert other.head.weight is other.words.weight
    state["scale"].mul_(2)
    with pytest.raises(stowage.StowageError, match="scale .* changed through state_dict"):
        model(TOKENS)


def test_transformers_saves_an_offloaded_model(tmp_path: Path) -> None:
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    expected = generate(model)
    stowage.offload(model, "cpu")
    model.save_pretrained(tmp_path)
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    torch.testing.assert_close(generate(loaded), expected)


def test_changing_or_training_them_is_an_error_until_they_are_restored() -> None:
    twin, model, offloaded = tangled()
    stowage.set_limit("host", None)
    attempts: list[Callable[[], object]] = [
        lambda: model(TOKENS).sum().backward(),
        lambda: model.scale.data.zero_(),
        lambda: model.scale.detach()[:2].add_(1),
        lambda: torch.add(twin.scale.data, 1, out=model.scale.data),
        lambda: torch.empty(0).set_(model.scale.data),
        lambda: torch.empty(0).set_(model.scale.untyped_storage()),
        lambda: model.load_state_dict(twin.state_dict()),
        lambda: model.blocks[0].linear.half(),
        lambda: model.scale.data_ptr(),
        lambda: torch.from_dlpack(model.scale.data),
        lambda: stowage.offload(model, "cpu"),
    ]
    for attempt in attempts:
        with pytest.raises(RuntimeError, match="is offloaded"):
            attempt()
    assert torch.equal(model.to("cpu")(TOKENS), twin(TOKENS))
    offloaded.restore()
    for one in (model, twin):
        one(TOKENS).sum().backward()
    assert model.head.weight is model.words.weight
    assert torch.equal(model.words.weight.grad, twin.words.weight.grad)


def test_gradients_pass_through_frozen_weights() -> None:
    twin, model, _ = tangled()
    inputs = [torch.ones(2, 512, requires_grad=True) for _ in range(2)]
    for one, x in zip((twin, model), inputs, strict=True):
        nn.Sequential(*one.requires_grad_(False).blocks)(x).sum().backward()
    assert torch.equal(inputs[0].grad, inputs[1].grad)


def test_a_kernel_of_the_models_own_gets_an_address() -> None:
    class Raw(nn.Linear):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return x + ctypes.c_float.from_address(self.weight[3].data_ptr()).value

    model = nn.Sequential(*(Raw(512, 512) for _ in range(8)))
    expected = model(torch.zeros(1))
    stowage.offload(model, "cpu")
    leave_room(4 * MIB)
    assert all(torch.equal(model(torch.zeros(1)), expected) for _ in range(2))


def test_pytorchs_own_layers_give_the_same_outputs() -> None:
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    convolution = nn.Conv2d(3, 8, 3).to(memory_format=torch.channels_last)
    recurrent = nn.Sequential(nn.Linear(64, 64), nn.LSTM(64, 8))
    for model, x in [
        (nn.TransformerEncoder(layer, 5), torch.rand(2, 5, 64)),
        (convolution, torch.rand(1, 3, 9, 9)),
        (recurrent, torch.rand(5, 64)),
    ]:
        with torch.no_grad():
            expected = model.eval()(x)
            stowage.offload(model, "cpu")
            torch.testing.assert_close(model(x), expected, rtol=0, atol=0)


def test_several_models_take_turns_and_tensors_come_first() -> None:
    models = [nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(8))) for _ in "ab"]
    x = torch.rand(512)
    with torch.no_grad():
        expected = [model(x) for model in models]
        offloaded = [stowage.offload(model, "cpu") for model in models]
        leave_room(11 * MIB)
        for turn in [0, 1, 0]:
            assert all(torch.equal(models[turn](x), expected[turn]) for _ in range(2))
            assert offloaded[turn].stats().resident_bytes == 8 * MIB
        large = torch.ones(8 * MIB, dtype=torch.uint8)
        assert offloaded[1].stats().held_bytes == 0
        assert torch.equal(models[0](x), expected[0])
        del large
        for _ in range(5):
            models[0](x)
    assert stowage.stats("host").resident_bytes == offloaded[0].stats().resident_bytes == 8 * MIB
    del models, offloaded
    gc.collect()
    assert stowage.stats("host").offloaded_bytes == 0


def test_bad_input_leaves_the_model_as_it_was() -> None:
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight = nn.Parameter(torch.frombuffer(bytearray(64 * MIB), dtype=torch.float32))
    before = list(model.parameters())
    leave_room(4 * MIB)
    for arguments, words in [
        ((model, "cpu"), "unit 1 .* can never fit"),
        ((model, "meta"), '"cuda" or "cpu"'),
        ((nn.Linear(2, 2, device="meta"), "cpu"), "weight has no values"),
        ((nn.ReLU(), "cpu"), "no weights"),
        ((torch.ones(1), "cpu"), "only a torch.nn.Module"),
    ]:
        with pytest.raises(stowage.StowageError, match=words):
            stowage.offload(*arguments)
    assert all(now is old for now, old in zip(model.parameters(), before, strict=True))
