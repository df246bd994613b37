"""Contenders that fine-tune ResNet-18, from files to the test photos' answers."""

from collections.abc import Callable

from PIL import Image

from command import home, os2e_run, sets
from labelled import Dataset, Photos

Work = Callable[[Dataset], list]
RESNET, EPOCHS, BATCH = "resnet18.a1_in1k", 4, 32


def os2e_objects(*assignments: str) -> Work:
    """The whole command, with `quick`'s object stream alone."""

    def work(data: Dataset) -> list:
        with home(fresh=True):
            run = os2e_run(
                data.folder, *sets("streams=[{name: objects}]", "device=cpu", *assignments)
            )
        return [run["metrics"]["mean_accuracy"]]

    return work


def fastai_fine_tune() -> Work:
    import pandas as pd
    from fastai.vision.all import (
        ImageDataLoaders,
        Resize,
        vision_learner,
    )

    def work(data: Dataset) -> list:
        table = pd.DataFrame({"file": data.train.files, "label": data.train.labels})
        loaders = ImageDataLoaders.from_df(
            table,
            "/",
            valid_pct=0.01,
            seed=0,
            item_tfms=Resize(224),
            bs=BATCH,
            device="cpu",
            num_workers=0,
        )
        learner = vision_learner(loaders, RESNET)
        with learner.no_bar(), learner.no_logging():
            learner.fine_tune(EPOCHS)
            scores, _ = learner.get_preds(dl=loaders.test_dl(data.test.files))
        return [data.test.accuracy(scores.argmax(dim=1).numpy())]

    return work


def timm_loop() -> Work:
    """AdamW on a one-cycle schedule, with random crops and flips."""
    import timm
    import torch

    def work(data: Dataset) -> list:
        torch.manual_seed(0)
        network = timm.create_model(RESNET, pretrained=True, num_classes=len(data.events))
        config = timm.data.resolve_model_data_config(network)

        def batches(photos: Photos, training: bool) -> torch.utils.data.DataLoader:
            prepare = timm.data.create_transform(**config, is_training=training, scale=(0.4, 1))

            def collate(pairs: list) -> tuple:
                images = [prepare(Image.open(file).convert("RGB")) for file, _ in pairs]
                return torch.stack(images), torch.tensor([label for _, label in pairs])

            pairs = list(zip(*photos, strict=True))
            return torch.utils.data.DataLoader(pairs, BATCH, training, collate_fn=collate)

        loader, optimizer = batches(data.train, True), torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * len(loader))
        for _ in range(EPOCHS):
            for images, labels in loader:
                torch.nn.functional.cross_entropy(network(images), labels).backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        network.eval().requires_grad_(False)
        scores = torch.cat([network(images) for images, _ in batches(data.test, False)])
        return [data.test.accuracy(scores.argmax(dim=1).numpy())]

    return work
