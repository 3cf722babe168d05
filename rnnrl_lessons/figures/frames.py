"""A diagram that the reader steps through. It needs no kernel, so it works on the website too."""

import base64
from collections.abc import Mapping
from html import escape

from matplotlib.figure import Figure

from rnnrl_lessons.figures.style import to_png

_SCRIPT = """
(root => {
  const pictures = [...root.querySelectorAll("img")], slider = root.querySelector("input");
  const go = index => {
    slider.value = index;
    pictures.forEach((each, i) => each.style.visibility = i == slider.value ? "" : "hidden");
    const place = `${+slider.value + 1} of ${pictures.length}`;
    root.querySelector("output").textContent = `${place}: ${pictures[slider.value].title}`;
  };
  root.firstElementChild.style.display = "grid";  // as high as the highest, so nothing jumps
  pictures.forEach(each => Object.assign(each.style, {display: "", gridArea: "1 / 1"}));
  slider.addEventListener("focusin", event => event.stopPropagation());  // JupyterLab would
  slider.onclick = () => setTimeout(() => slider.focus());  // move the focus to the cell
  slider.oninput = () => go(slider.value);
  window.addEventListener("keydown", event => {  // before JupyterLab can take these keys
    const step = event.target == slider && {ArrowLeft: -1, ArrowRight: 1}[event.key];
    if (step) event.preventDefault(), event.stopPropagation(), go(+slider.value + step);
  }, true);
  root.querySelectorAll("button").forEach(b => b.onclick = () => go(+slider.value + +b.value));
  let grip;
  root.firstElementChild.onpointerdown = event => grip = [event.clientX, +slider.value];
  root.firstElementChild.onpointermove = event => {
    const stride = 0.6 * pictures[slider.value].width / pictures.length;
    if (event.buttons && grip) go(grip[1] + Math.round((event.clientX - grip[0]) / stride));
  };
  root.querySelector("p").style.display = "flex";
  root.querySelector("small").remove();
  go(0);
})(document.currentScript.parentNode);
"""
_BUTTON = '<button value="{}" aria-label="{}" style="min-width: 44px; min-height: 36px">{}</button>'


def show_frames(frames: Mapping[str, Figure], alt: str, first: int = 0) -> None:
    """Display figures one at a time, switched by a slider, two buttons, or dragging.

    Args:
        frames: Each under its caption.
        alt: What they show, for those who cannot see them.
        first: The still picture, for where no script runs.
    """
    from IPython.display import display

    pngs = {name: base64.b64encode(to_png(figure)).decode() for name, figure in frames.items()}
    pictures = "".join(
        f'<img src="data:image/png;base64,{png}" title="{escape(name)}" draggable="false" '
        f'alt="{escape(f"{alt} {name}")}" '
        f'style="max-width: 100%{"" if i == first else "; display: none"}">'
        for i, (name, png) in enumerate(pngs.items())
    )
    html = (
        '<div class="frames" data-lm-suppress-shortcuts="true">'
        f'<div style="touch-action: pan-y pinch-zoom">{pictures}</div>'
        '<p style="display: none; gap: 0.5em; align-items: center; flex-wrap: wrap">'
        f"{_BUTTON.format(-1, 'Back', '◀')}"
        f'<input type="range" max="{len(pngs) - 1}" value="{first}" aria-label="Frame">'
        f"{_BUTTON.format(1, 'Forward', '▶')}<output></output></p>"
        "<small>To step through this diagram, choose Run, then Run All Cells.</small>"
        f"<script>{_SCRIPT}</script></div>"
    )
    data = {"text/html": html, "image/png": list(pngs.values())[first], "text/plain": "<figure>"}
    display(data, metadata={"image/png": {"alt": alt}}, raw=True)
