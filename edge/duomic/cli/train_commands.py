"""`duomic train --kind commands`: whole-word HMMs and, if asked, the network that scores their states."""

import argparse
from dataclasses import replace
from pathlib import Path

from duomic.errors import DuomicError, require_extra


def add_arguments(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--grammar", type=Path, metavar="FILE", help="the model's default grammar (default: its transcripts)")
    add(
        "--talk",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="other speech: with --noise, also train the network",
    )
    add(
        "--noise",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="noise and music for the network to hear through",
    )
    add(
        "--two-talkers",
        action="store_true",
        help="follow one known talker through other speech, even his own",
    )
    add(
        "--hold-out",
        action="store_true",
        help="leave a fixed eighth of the speakers and files out, to test on",
    )
    add("--network-steps", type=int, default=20_000, metavar="N", help="at most (default: %(default)s)")
    add("--network-minutes", type=float, default=30, metavar="N", help="at most (default: %(default)s)")
    add(
        "--network-hours",
        type=float,
        default=24,
        metavar="N",
        help="of sound to simulate (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    from duomic.recognition import model
    from duomic.storage.files import read_text, replacing
    from duomic.training.commands import command_model, transcripts

    def listed(paths: list[Path]) -> list[transcripts.Entry]:
        kept = [entry for entry in transcripts.entries(paths) if not (args.hold_out and entry.held_out)]
        if not kept:
            raise DuomicError(f"--hold-out leaves nothing of {paths[0]}")
        return kept

    plan = None
    if args.talk or args.noise or args.two_talkers:
        amounts = args.network_minutes, args.network_steps, args.network_hours
        if not (args.talk and args.noise):
            raise DuomicError("the network needs both --talk and --noise")
        if not all(0 < amount < 1e9 for amount in amounts):
            raise DuomicError("the network's steps, minutes and hours must be above 0")
        require_extra("train", "torch", "training the network")
        plan = command_model.NetworkPlan(
            listed(args.talk), listed(args.noise), args.two_talkers, *amounts, abs(args.seed)
        )
    entries = listed(args.inputs)
    text = read_text(args.grammar) if args.grammar else None
    inputs = [entry.path for entry in entries] + ([args.grammar] if args.grammar else [])
    with replacing(args.out, inputs=inputs) as scratch:
        trained = command_model.train(entries, text, plan)
        model.save(scratch, replace(trained, credit=args.credit))
    print(f"wrote {args.out}: {len(trained.lexicon)} words from {len(entries)} recordings")
