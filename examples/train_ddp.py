"""Train a small network with DistributedDataParallel: NCCL on GPUs, gloo without.

    devpodctl run --gpu h100:2 --nodes 2 --launcher torchrun -- train_ddp.py --lr 1e-3

Plain `python train_ddp.py` starts one process for each GPU by itself. The checkpoint goes to the job's
folder under /outputs: now and then, at the end, and when the job is cancelled. A retry resumes from it.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--out", type=Path, default=os.environ.get("DEVPOD_OUTPUT_DIR", "/outputs/train_ddp"))
    return parser.parse_args()


def start_one_process_per_gpu() -> None:
    processes = torch.cuda.device_count() or int(os.environ.get("DEVPOD_GPUS", 0)) or 1
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nnodes=1",
        f"--nproc-per-node={processes}",
    ]
    os.execv(sys.executable, [*torchrun, *sys.argv])


def join_the_group() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def report(text: str) -> None:
    if dist.get_rank() == 0:
        # In one write, or another process's output may come before the line's end.
        print(f"{text}\n", end="", flush=True)


def train(arguments: argparse.Namespace, device: torch.device, signals: list[int]) -> None:
    torch.manual_seed(0)
    teacher = torch.randn(32, 1, device=device) / 4
    network = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 1)).to(device)
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=arguments.lr)
    checkpoint = arguments.out / "checkpoint.pt"
    step = 0
    if int(os.environ.get("DEVPOD_ATTEMPT", 1)) > 1 and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        network.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
        report(f"resuming after step {step}")
    torch.manual_seed(1 + dist.get_rank() + step * dist.get_world_size())  # each rank draws its own batches

    cancelled = False
    while step < arguments.steps and not cancelled:
        step += 1
        inputs = torch.randn(256, 32, device=device)
        loss = nn.functional.mse_loss(model(inputs), torch.tanh(inputs @ teacher))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        # Summed over the ranks, so that all of them stop at the same step.
        totals = torch.tensor([loss.item(), len(signals)], device=device)
        dist.all_reduce(totals)
        mean_loss, cancelled = totals[0].item() / dist.get_world_size(), bool(totals[1])
        if step == 1 or step % 50 == 0:
            report(f"step {step} loss {mean_loss:.4f}")
        if dist.get_rank() == 0 and (cancelled or step == arguments.steps or step % 1000 == 0):
            save(
                {"step": step, "model": network.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint
            )
            # A sweep shows this file's values in its table.
            (arguments.out / "results.json").write_text(json.dumps({"loss": mean_loss, "steps": step}))

    weights = nn.utils.parameters_to_vector(network.parameters()).tolist()
    # One write, so that the lines of several processes do not mix.
    sys.stdout.write(
        f"rank {dist.get_rank()} weights {hashlib.sha256(str(weights).encode()).hexdigest()[:12]}\n"
    )


def save(state: dict[str, object], checkpoint: Path) -> None:
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    # Renamed when whole, so that a kill never leaves half a checkpoint.
    partial = checkpoint.with_suffix(".partial")
    torch.save(state, partial)
    report(f"saved {partial.replace(checkpoint)}")


def main() -> None:
    arguments = parse_arguments()
    if "RANK" not in os.environ:
        start_one_process_per_gpu()
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    device = join_the_group()
    report(f"training on {dist.get_world_size()} × {device.type} with {dist.get_backend()}")
    train(arguments, device, signals)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
