"""Who takes part."""

from .channels import Channel, Reader, Writer
from .followers import Follower
from .publishers import Owner, Rival, Trainer
from .ranks import Rank
from .versions import Name


def snapshot_roles(stage, sealed):
    names = [Name(stage, text) for text in ("steady", "kept", "brief", "contested", "policy")]
    steady, kept, brief, contested, policy = names
    device, trainers = stage.device, []
    trainers += [Trainer(stage, policy, rank, trainers, device=device) for rank in range(2)]
    return [
        Owner(stage, "of steady", steady, persist=False, device=device, survivor=True),
        Owner(stage, "of kept", kept, persist=True, device=device),
        Owner(stage, "of brief", brief, persist=False),
        Rival(stage, "0 of contested", contested, persist=True),
        Rival(stage, "1 of contested", contested, persist=False),
        *trainers,
        Follower(stage, "0", names, sealed, device=device, survivor=True),
        Follower(stage, "1", names, sealed, device=device),
    ]


def channel_roles(stage):
    events = Channel(stage, "events", readers=2, on_full="block")
    log = Channel(stage, "log", readers=1, on_full="block")
    # A kernel that blocks would spin on the GPU while its reader is stopped.
    tokens = Channel(stage, "tokens", 1, "drop" if stage.careful else "block", has_steps=True)
    return [
        Writer(stage, events),
        Reader(stage, events, 0, survivor=True),
        Reader(stage, events, 1),
        Writer(stage, log, survivor=True),
        Reader(stage, log, 0),
        Writer(stage, tokens, device=stage.device),
        Reader(stage, tokens, 0),
    ]


def group_roles(stage):
    crew = []
    crew += [Rank(stage, rank, crew, device=stage.device, survivor=rank == 0) for rank in range(3)]
    return crew


def cast(stage):
    stage.sealed = Name(stage, "sealed")
    return [*snapshot_roles(stage, stage.sealed), *channel_roles(stage), *group_roles(stage)]
