"""Check on real transformers that padding on the right, and decoding with a key-value cache, change no bit.

The folder holds NAME.onnx and a sample of its inputs as NAME.npz. Models with `input_ids` and an `attention_mask` are
checked, and decoded too if they take `past_key_values.*`. What padding on the left does is only reported.

    python tools/check_padding.py FOLDER [WORD...]

The exit status is 1 if a check fails.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np

import isobrew

PADDINGS = (11, 15), (11, 40), (70, 130), (260, 300)  # a sentence's length, and its batch's
LEFT_PADDINGS = (40, 3), (40, 16), (250, 16)  # a sentence's length, and how many tokens come before it
STEPS = (*range(19), 64, 65, 255, 256, 257, 258)  # how long the text is after each call


def run(model, sample, ids, mask, cache=()):
    """The first output, and the others. The mask covers the cache's tokens too."""
    positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
    known = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "token_type_ids": 0 * ids}
    past = [name for name in model.inputs if name not in known]
    empty = (np.zeros((len(ids), sample[name].shape[1], 0, sample[name].shape[3])) for name in past)
    known |= zip(past, cache or empty, strict=True)
    first, *others = model(**{name: known[name] for name in model.inputs}).values()
    return first, others


def comparisons(model, sample):
    """What is compared, whether its bits are promised, and the two arrays."""
    words = sample["input_ids"].ravel()

    def text(length):
        return np.random.default_rng(0).choice(words, (1, length))

    def alone(length):
        return run(model, sample, text(length), np.ones((1, length), int))[0]

    for length, longer in PADDINGS:
        ids = np.concatenate([np.pad(text(length), [(0, 0), (0, longer - length)]), text(longer)])
        mask = (np.arange(longer) < [[length], [longer]]).astype(int)
        yield f"{length} tokens padded to {longer}", True, run(model, sample, ids, mask)[0][:1, :length], alone(length)
    if any(name.startswith("past_key_values") for name in model.inputs):
        ids, pieces, cache = text(STEPS[-1]), [], ()
        for start, end in itertools.pairwise(STEPS):
            piece, cache = run(model, sample, ids[:, start:end], np.ones((1, end), int), cache)
            pieces.append(piece)
        yield f"{STEPS[-1]} tokens in {len(pieces)} calls", True, np.concatenate(pieces, 1), alone(STEPS[-1])
    for length, before in LEFT_PADDINGS:
        ids, mask = (np.pad(each, [(0, 0), (before, 0)]) for each in (text(length), np.ones((1, length), int)))
        yield (
            f"{length} tokens after {before} of padding",
            False,
            run(model, sample, ids, mask)[0][:, before:],
            alone(length),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", help="check only the models whose name contains one of these")
    parser.add_argument("--device", help="by default ISOBREW_DEVICE, or cpu")
    parser.add_argument("--arithmetic", help="by default ISOBREW_ARITHMETIC, or float32")
    args, verdicts = parser.parse_intermixed_args(), []
    for path in sorted(args.folder.glob("*.npz")):
        sample = dict(np.load(path))
        if not {"input_ids", "attention_mask"} <= sample.keys() or not any(w in path.stem for w in args.words or [""]):
            continue
        try:
            model = isobrew.load(path.with_suffix(".onnx"), device=args.device, arithmetic=args.arithmetic)
            for what, is_promised, got, expected in comparisons(model, sample):
                changed = int((got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}")).sum())
                error = np.abs(got - expected).max() / np.abs(expected).max()
                found = (
                    f"{changed} of {got.size} differ, by up to {error:.1e} of the largest" if changed else "same bits"
                )
                verdicts.append(not (is_promised and changed))
                print(f"{path.stem:24} {what:32} {'' if verdicts[-1] else 'FAIL: '}{found}", flush=True)
        except isobrew.Error as error:
            verdicts.append(False)
            print(f"{path.stem:24} FAIL: {error}", flush=True)
    if not verdicts:
        parser.error(f"no transformer in {args.folder} matches")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
