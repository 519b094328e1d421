"""Which statistics a network's first layer normalises with."""

from collections.abc import Sequence

from trainable.errors import InputError
from trainable.models.settings import ModelSettings, Normalization

_FAR_SHIFT = 0.5  # of the mean, in the published standard deviations
_FAR_RATIO = 1.5  # between the standard deviations


def normalization_of(
    settings: ModelSettings, channels: int, of_data: Normalization | None
) -> Normalization:
    """What `model.normalize` asks for. Without `of_data`, true leaves the pixels as they are."""
    asked = settings.normalize
    if isinstance(asked, Normalization):
        if not len(asked.mean) == len(asked.std) == channels:
            raise InputError(f"model.normalize: mean and std need {channels} numbers each")
        return asked
    if asked == "pretrained":
        published = published_normalization(settings, channels)
        if published is None:
            raise InputError(
                f"model.normalize = 'pretrained': timm lists no statistics for {settings.name}. "
                "Give them as {mean: [...], std: [...]}"
            )
        return published
    if asked and of_data is not None:
        return of_data
    return Normalization(mean=(0.0,) * channels, std=(1.0,) * channels)


def published_normalization(settings: ModelSettings, channels: int) -> Normalization | None:
    """What timm's weights of that name were trained with. Grey images get the colours' mean."""
    import timm

    if settings.own or not timm.is_model(settings.name):
        return None
    config = timm.models.get_pretrained_cfg(settings.name)
    if config is None:
        return None
    if len(config.mean) == channels:
        return Normalization(mean=config.mean, std=config.std)
    mean, std = (round(sum(values) / len(values), 4) for values in (config.mean, config.std))
    return Normalization(mean=(mean,) * channels, std=(std,) * channels)


def mismatch_warning(settings: ModelSettings, of_data: Normalization) -> str | None:
    """A warning where pretrained weights are about to see pixels on a scale far from their own."""
    channels = len(of_data.mean)
    published = published_normalization(settings, channels)
    if not settings.pretrained or published is None:
        return None
    used = normalization_of(settings, channels, of_data)
    for channel in range(channels):
        shift = abs(used.mean[channel] - published.mean[channel]) / published.std[channel]
        ratio = used.std[channel] / published.std[channel]
        if shift > _FAR_SHIFT or max(ratio, 1 / ratio) > _FAR_RATIO:
            return (
                f"timm's {settings.name} was pretrained with the normalisation {_text(published)}, "
                f"but will get {_text(used)}. model.normalize=pretrained gives it its own"
            )
    return None


def _text(statistics: Normalization) -> str:
    return f"mean {_numbers(statistics.mean)} and std {_numbers(statistics.std)}"


def _numbers(values: Sequence[float]) -> str:
    return f"({', '.join(f'{value:.3g}' for value in values)})"
