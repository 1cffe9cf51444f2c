"""Fine-tunes DistilGPT2 with LoRA at two simulated sites. Only the adapters travel.

It needs `pip install peft transformers`, and downloads the model (350 MB) from Hugging Face.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import sdflmq_pso as fl

BASE, LENGTH, BATCH = "distilbert/distilgpt2", 32, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from; by default Python's own help")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--steps", type=int, default=4, help="batches that a site trains on in a round")
parser.add_argument("--out", type=Path, help="the run folder")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(BASE)
text = args.text.read_text("utf-8-sig") if args.text else " ".join(" ".join(topics.values()).split())
passages = torch.tensor(tokenizer(text, verbose=False).input_ids).unfold(0, LENGTH, LENGTH)


def with_adapters():
    adapters = LoraConfig(r=8, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), adapters)


def client(site):
    mine = passages.tensor_split(site.count)[site.index]
    held_out = torch.arange(len(mine)) % max(2, len(mine) // 8) == 0
    train, test = mine[~held_out], mine[held_out]
    model = with_adapters()
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)

    @torch.no_grad()
    def evaluate(model):
        return len(test), {"loss": model.eval()(test, labels=test).loss}

    with site.join(model=model, share="trainable", evaluate=evaluate) as member:
        for step in member.rounds():
            torch.manual_seed(step.seed)
            for batch in train[torch.randint(len(train), (args.steps, BATCH))]:
                optimiser.zero_grad()
                model.train()(batch, labels=batch).loss.backward()
                optimiser.step()
            step.submit(examples=len(train))


def show(record):
    print(f"round {record.round}: loss {record.metrics['loss']:.3f} on held-out text")


run = fl.run(client=client, clients=2, rounds=args.rounds, codec="binary", out=args.out, on_round=show)
print(f"an update has {sum(array.nbytes for array in run.weights().values()) / 1e6:.2f} MB")

# The run folder holds only the adapters. Merged into the base, they give an ordinary model.
model = with_adapters()
run.load_into(model)
merged = model.merge_and_unload().eval()
prompt = tokenizer("A class definition", return_tensors="pt")
print(tokenizer.decode(merged.generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.eos_token_id)[0]))
