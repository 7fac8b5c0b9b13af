"""Train a small network with Hugging Face Accelerate.

devpodctl run --gpu h100:2 --nodes 2 --launcher accelerate -- train_accelerate.py
"""

import argparse
import hashlib
import os
import sys

import torch
from accelerate import Accelerator
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--out", default=os.environ.get("DEVPOD_OUTPUT_DIR", "/outputs/train_accelerate"))
    arguments = parser.parse_args()

    # Simulated GPUs are invisible to PyTorch, and Accelerate joins processes on CPUs only when told to.
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    # In one write, or another process's output may come before the line's end.
    report = accelerator.on_main_process(lambda text: sys.stdout.write(f"{text}\n"))
    report(f"training on {accelerator.num_processes} × {accelerator.device.type}")
    torch.manual_seed(0)
    teacher = torch.randn(32, 1).to(accelerator.device) / 4
    network = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 1))
    model, optimizer = accelerator.prepare(network, torch.optim.Adam(network.parameters(), lr=arguments.lr))
    torch.manual_seed(1 + accelerator.process_index)  # each rank draws its own batches

    for step in range(1, arguments.steps + 1):
        inputs = torch.randn(256, 32, device=accelerator.device)
        loss = nn.functional.mse_loss(model(inputs), torch.tanh(inputs @ teacher))
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        if step == 1 or step % 50 == 0:
            report(f"step {step} loss {loss.item():.4f}")

    accelerator.save_model(model, arguments.out)
    weights = nn.utils.parameters_to_vector(network.parameters()).tolist()
    digest = hashlib.sha256(str(weights).encode()).hexdigest()[:12]
    sys.stdout.write(f"rank {accelerator.process_index} weights {digest}\n")
    accelerator.end_training()


if __name__ == "__main__":
    main()
