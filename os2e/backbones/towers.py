"""open_clip's image towers as timm models, so that a bundle loads without open_clip."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from os2e.backbones.card import Projection
from os2e.errors import UserError

_RESNETS = {  # by the blocks in each stage
    (3, 4, 6, 3): "resnet50_clip",
    (3, 4, 23, 3): "resnet101_clip",
    (4, 6, 10, 6): "resnet50x4_clip",
    (6, 8, 18, 8): "resnet50x16_clip",
    (3, 15, 36, 10): "resnet50x64_clip",
}


def timm_equal(model: dict[str, Any], name: str) -> tuple[str, dict[str, Any], Projection | None]:
    """The timm architecture, arguments and projection for the image tower of a `model_cfg`."""
    from open_clip import CLIPVisionCfg

    vision, width = CLIPVisionCfg(**model["vision_cfg"]), model["embed_dim"]
    pool, kind = vision.timm_pool, vision.timm_proj
    if vision.timm_model_name and pool not in ("abs_attn", "rot_attn"):
        arguments = vision.timm_model_kwargs or {}
        if kind in ("linear", "mlp"):
            projection = Projection(
                kind=kind, width=width, bias=vision.timm_proj_bias, pool=pool or ""
            )
            return vision.timm_model_name, arguments, projection
        head = {"num_classes": 0 if kind == "none" else width, "global_pool": pool}
        return vision.timm_model_name, arguments | head, None
    if isinstance(vision.layers, list) and tuple(vision.layers) in _RESNETS:
        return _RESNETS[tuple(vision.layers)], {"num_classes": width}, None
    is_vit = isinstance(vision.layers, int) and not vision.timm_model_name
    if not is_vit or vision.attentional_pool or vision.pool_type not in ("tok", "avg"):
        raise UserError(f"{name}: timm has no equal of this image tower; choose another model")
    arguments = {
        "patch_size": vision.patch_size,
        "embed_dim": vision.width,
        "depth": vision.layers,
        "num_heads": vision.width // vision.head_width,
        "mlp_ratio": vision.mlp_ratio,
        "num_classes": width,
        "init_values": vision.ls_init_value,
        "pre_norm": not vision.no_ln_pre,
        "global_pool": "token" if vision.pool_type == "tok" else "avg",
        "fc_norm": vision.final_ln_after_pool,
    }
    architecture = f"vit_base_patch32_clip_{'quickgelu_' if model.get('quick_gelu') else ''}224"
    return architecture, arguments, None


def add_projection(network: Any, projection: Projection) -> None:
    """Put a projection, yet to get its weights, where a timm model has its classifier."""
    network.reset_classifier(0, **({"global_pool": projection.pool} if projection.pool else {}))
    inputs, width, bias = network.num_features, projection.width, projection.bias
    network.set_submodule(
        network.pretrained_cfg["classifier"],
        nn.Linear(inputs, width, bias)
        if projection.kind == "linear"
        else timm.layers.Mlp(inputs, 2 * width, width, bias=(True, bias)),
    )


def timm_state(state: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """The image tower's part of an open_clip state dict, under the names that `network` uses."""
    if "visual.attnpool.c_proj.weight" in state:
        return dict(timm.models.byobnet.checkpoint_filter_fn(state, network))
    head = network.pretrained_cfg["classifier"]
    names = {"visual.trunk": "", "visual.head.proj": head, "visual.head.mlp": head}
    if "visual.class_embedding" in state:
        names = {"visual": "visual"}
    tower: dict[str, Tensor] = {
        (new + key.removeprefix(old)).lstrip(".").replace(".ls_", ".ls"): tensor
        for key, tensor in state.items()
        for old, new in names.items()
        if key.startswith(f"{old}.")
    }
    if "visual.class_embedding" not in state:
        return tower
    tower = timm.models.vision_transformer.checkpoint_filter_fn(tower, network)
    if network.patch_embed.proj.bias is not None:
        tower["patch_embed.proj.bias"] = torch.zeros(network.embed_dim)
    if isinstance(network.norm, nn.Identity):
        tower |= {f"fc_{key}": tower.pop(key) for key in ("norm.weight", "norm.bias")}
    return tower
