"""Runs the server on text, and checks that its tokens are those of `transformers`."""

import json
import os
import subprocess
import sys
import tempfile

import torch
import transformers

MODEL = "distilbert/distilgpt2"
# The model's number, the tokens wanted, and the prompt. The first model's do not all fit at once.
REQUESTS = [
    (0, 12, "The capital of France is"),
    (1, 20, "Once upon a time, in a village by the sea, there"),
    (0, 3, "A long prompt takes up room in the cache. " * 9),
    (0, 6, "The tide came in and the tide went out. " * 5),
    (1, 5, "Memory"),
    (0, 10, "She opened the door and"),
]


def in_two_processes(server: str, weights: str, lines: list[str], settings: str) -> list[object]:
    """Sends each request to its model's process, in turn. Returns the tokens, then the wakes."""
    environment = os.environ | {"STOWAGE_CONF": settings}
    processes: dict[str, subprocess.Popen[str]] = {}
    answers: list[object] = []
    for line in lines:
        if line[0] not in processes:
            pipe = subprocess.PIPE
            processes[line[0]] = subprocess.Popen(
                [server, weights], stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment
            )
        process = processes[line[0]]
        assert process.stdin and process.stdout
        print(line, file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise MemoryError(process.communicate()[1])
        answers.append(json.loads(answer.split(" ", 1)[1]))
    return [*answers, *(process.communicate()[0].strip() for process in processes.values())]


def check_two_processes(server: str, weights: str, lines: list[str], tokens: list[object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STOWAGE_GROUP_FOLDER"] = folder
        found = in_two_processes(server, weights, lines, "group=servers,group_limit=344MiB")
    # A model wakes only if the other has had a turn since its last.
    if found != [*tokens, "3 wakes", "2 wakes"]:
        sys.exit(f"the two servers gave {found}, and transformers {tokens}")
    print("so do those of two processes that share 344 MiB")
    try:
        in_two_processes(server, weights, lines, "limit=172MiB")
    except MemoryError as error:
        if "out of memory" not in str(error):
            raise
        print("with half of it each, the first fails:", str(error).splitlines()[0])
    else:
        sys.exit("the limit is too high to show anything: half of it is enough")


def answers_of(command: list[str], lines: list[str]) -> dict[int, list[int]]:
    said = subprocess.check_output(command, input="\n".join(lines), text=True)
    answers = (answer.split(" ", 1) for answer in said.splitlines())
    return {int(line): json.loads(tokens) for line, tokens in answers}


def main(server: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    weights = transformers.utils.cached_file(MODEL, "model.safetensors")
    lines, expected = [], {}
    for line, (number, wanted, text) in enumerate(REQUESTS, 1):
        prompt = tokenizer(text).input_ids
        lines.append(" ".join(map(str, [number, wanted, *prompt])))
        options = {"max_new_tokens": wanted, "do_sample": False, "eos_token_id": None}
        expected[line] = model.generate(torch.tensor([prompt]), **options)[0].tolist()
    found = answers_of([server, weights, weights], lines)
    for line, tokens in found.items():
        print(line, repr(tokenizer.decode(tokens)[-70:]))
    if found != expected:
        sys.exit(f"the server gave {found}, and transformers {expected}")
    print(f"all {len(found)} answers equal those of transformers")
    if (found := answers_of([server, "--offload", weights], lines)) != expected:
        sys.exit(f"with offloaded weights the server gave {found}, and transformers {expected}")
    print("so do those with offloaded weights, under a limit of 60% of their size")
    check_two_processes(server, weights, lines, list(expected.values()))


if __name__ == "__main__":
    main(sys.argv[1])
