"""The colours of the report, of the figures and of MLflow's charts."""

import colorsys

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY = "#56B4E9"
BLACK = "#000000"
GREY = "#777777"
DISTINCT = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)

_GOLDEN_TURN = 0.381966  # of the hue circle, which keeps any number of hues far apart


def colour(number: int) -> str:
    """Return the colour of the recipe or the candidate with this number, from 0."""
    if number < len(DISTINCT):
        return DISTINCT[number]
    lightness = (0.35, 0.5, 0.62)[number % 3]
    shares = colorsys.hls_to_rgb(number * _GOLDEN_TURN % 1, lightness, 0.65)
    return "#" + "".join(f"{round(255 * share):02X}" for share in shares)
