"""`predict PHOTOS RUN DTYPE`: fediod's detector, through the function behind `fediod predict`."""

import sys
from pathlib import Path

from benchmarks.peers.detection import MIN_SCORE, Found, examine
from fediod.commands.memory import tune_allocator


def main() -> None:
    tune_allocator()  # as the command does, before torch is imported
    import torch

    from fediod import load_model
    from fediod.commands.photo_detection import Photo, detect_in_photos
    from fediod.datamodules.images import MAX_THREADS
    from fediod.rotated_boxes.convert import to_corners

    photos, run = map(Path, sys.argv[1:3])
    detector = load_model(run / "model.safetensors").folded(getattr(torch, sys.argv[3]))
    image_size = detector.image_size

    def predict(images: Path, growth: float, batch_size: int) -> Found:
        found = {}

        def keep(photo: Photo, detections: torch.Tensor) -> None:
            corners = to_corners(detections[:, 1:6]).flatten(1)
            found[photo.path.stem] = torch.cat([detections[:, [0, 6]], corners], 1).tolist()

        detector.image_size = round(image_size * growth)
        detect_in_photos(detector, sorted(images.iterdir()), MIN_SCORE, keep, batch_size=batch_size)
        return found

    examine({min(torch.get_num_threads(), MAX_THREADS): predict}, photos, run)


if __name__ == "__main__":
    main()
