// A figure opens at its full size on a tap, or on Enter.
function enlarge(picture) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "enlarged" });
  const close = Object.assign(document.createElement("button"), { textContent: "Close" });
  dialog.append(close, Object.assign(new Image(), { src: picture.src, alt: picture.alt }));
  dialog.onclick = () => dialog.close();
  dialog.onclose = () => dialog.remove();
  document.body.appendChild(dialog).showModal();
}

for (const picture of document.querySelectorAll(".bd-article img")) {
  let pressedAt;
  picture.tabIndex = 0;
  picture.closest("a.image-reference")?.replaceWith(picture);
  picture.onpointerdown = (event) => (pressedAt = event.clientX);
  picture.onclick = (event) => Math.abs(event.clientX - pressedAt) > 5 || enlarge(picture);
  picture.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the same press would also close it
    enlarge(picture);
  };
}

// An animation can be stopped. A canvas keeps only its first frame.
for (const film of document.querySelectorAll('.bd-article img[alt^="An animation"]')) {
  const [button, moving] = [document.createElement("button"), film.src];
  button.textContent = "Pause";
  button.style.display = "block";
  button.onclick = () => {
    const playing = button.textContent === "Pause";
    const size = { width: film.naturalWidth, height: film.naturalHeight };
    const canvas = Object.assign(document.createElement("canvas"), size);
    canvas.getContext("2d").drawImage(film, 0, 0);
    film.src = playing ? canvas.toDataURL() : moving;
    button.textContent = playing ? "Play" : "Pause";
  };
  film.after(button);
  if (matchMedia("(prefers-reduced-motion)").matches) film.decode().then(button.onclick);
}

// A table that is wider than the page says so.
for (const box of document.querySelectorAll(".pst-scrollable-table-container")) {
  const mark = () => box.classList.toggle("scrolls", box.scrollWidth > box.clientWidth + 1);
  new ResizeObserver(() => requestAnimationFrame(mark)).observe(box);
}

// On a phone, the contents are a drawer, which should close once it has been used.
document.addEventListener("click", (event) => {
  if (event.target.closest("a")) event.target.closest("dialog")?.close();
});

// Commands name this site, wherever it is published. So does a downloaded chapter's first cell.
const site = new URL("..", document.currentScript.src).href;
for (const code of document.querySelectorAll("#run-it-yourself pre")) {
  code.innerHTML = code.innerHTML.replaceAll("SITE/", site);
}
document.getElementById("site-address")?.remove();

const source = document.querySelector('a.btn-download-source-button[href$=".ipynb"]');
source?.addEventListener("click", async (event) => {
  if (location.protocol === "file:") return; // a page that is a file may not fetch
  event.preventDefault();
  const text = (await (await fetch(source.href)).text()).replace("@ SITE/", `@ ${site}`);
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" }));
  const download = source.pathname.split("/").pop();
  Object.assign(document.createElement("a"), { href, download }).click();
});
