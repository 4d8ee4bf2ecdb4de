"""The ratios as a bar chart in SVG."""

from collections.abc import Mapping

_WIDTH, _LEFT, _LONGEST_BAR, _LINE, _TOP = 720, 150, 500, 24, 34


def bar_chart(ratios: Mapping[str, float]) -> str:
    scale, height = _LONGEST_BAR / max(1, *ratios.values()), _TOP + _LINE * len(ratios) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
    ]
    for line, (name, ratio) in enumerate(ratios.items()):
        top, length = _TOP + _LINE * line, round(ratio * scale)
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="18" fill="#3b7dd8"/>',
            f'<text x="{_LEFT + length + 6}" y="{top + 14}">{ratio:.2f}&#215;</text>',
        ]
    peer = _LEFT + round(scale)
    parts += [
        f'<path d="M{peer} {_TOP - 8}V{height - 8}" stroke="black" stroke-dasharray="3 3"/>',
        f'<text x="{peer}" y="{_TOP - 14}" text-anchor="middle">best peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
