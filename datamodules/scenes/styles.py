"""The two worlds that scenes are drawn in.

`public` trains the starting model. `sites` is what the default run's clients hold: other
insulators, ground and weather.
"""

from dataclasses import dataclass

Colour = tuple[int, int, int]
Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Style:
    size: tuple[int, int]  # width and height
    ground: tuple[Colour, ...]
    discs: tuple[Colour, ...]
    disc_radius: Range  # in units of the distance between discs
    disc_count: Range
    disc_opacity: Range
    alternating: float  # chance that every second disc is smaller, as on composite insulators
    twin: float  # chance of two strings side by side
    length: Range  # of a near insulator, in pixels
    second: float  # chance of a second near one
    distant: tuple[float, ...]  # chances of 0, 1, 2... small insulators beside those
    haze: Range
    rain: float  # chance of rain or falling snow
    light: tuple[Colour, ...]


STYLES = {
    "public": Style(
        size=(416, 416),  # square, so that insulators are as long at every angle
        ground=(
            (88, 122, 62),
            (60, 88, 52),
            (138, 160, 104),
            (112, 120, 96),
            (150, 130, 112),
            (122, 104, 96),
            (182, 166, 146),
            (136, 136, 136),
            (124, 130, 116),
            (70, 78, 84),
        ),
        discs=(
            (128, 92, 90),
            (104, 76, 80),
            (156, 122, 118),
            (84, 62, 60),
            (124, 108, 116),
            (72, 68, 74),
            (146, 134, 132),
            (180, 176, 176),
        ),
        disc_radius=(0.75, 1.25),
        disc_count=(22, 48),
        disc_opacity=(1.0, 1.0),
        alternating=0.0,
        twin=0.75,
        length=(190, 440),
        second=0.8,
        distant=(0.15, 0.3, 0.3, 0.25),
        haze=(0.0, 0.35),
        rain=0.0,
        light=((255, 255, 255),),
    ),
    "sites": Style(
        size=(384, 288),
        ground=((226, 230, 238), (196, 204, 218), (214, 178, 120), (178, 104, 66), (196, 140, 60)),
        discs=((84, 168, 150), (96, 150, 196), (150, 204, 190), (226, 224, 214), (188, 58, 48)),
        disc_radius=(0.9, 1.4),
        disc_count=(16, 34),
        disc_opacity=(0.75, 1.0),
        alternating=0.3,
        twin=0.4,
        length=(140, 340),
        second=0.0,
        distant=(0.5, 0.35, 0.15),
        haze=(0.05, 0.45),
        rain=0.5,
        light=((255, 255, 255), (255, 214, 170), (170, 186, 230)),
    ),
}
