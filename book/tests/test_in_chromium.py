"""Drive the built website, and JupyterLab, in a real browser. Run by `make test-site`."""

import io
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
import time
import venv
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from rnnrl_lessons import recipes
from rnnrl_lessons.cli import main

BOOK = Path(__file__).parent.parent
HTML = BOOK / "_build" / "html"
CHAPTERS = sorted(BOOK.with_name("notebooks").glob("[0-9a]*.ipynb"))
PAGES = [f"{p.stem}.html" for p in sorted(BOOK.glob("*.md"))]
PAGES += [f"notebooks/{p.stem}.html" for p in CHAPTERS]
PAGES += [f"notebooks/programs/{name}.html" for name in ("ppo", "drqn", "sac")]
SOURCES = "".join(file.read_text() for file in [*BOOK.glob("*.md"), *CHAPTERS])


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    """The site's address. It is served under a sub-path, as GitHub Pages serves it."""
    assert (HTML / "index.html").exists(), "Run `make book` first."
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=HTML.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/html/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, site):
    """A page that fails its test on a console error, a missing file or a request elsewhere."""
    problems = []

    def refuse(route):
        problems.append(route.request.url)
        route.abort()

    with browser.new_page() as page:
        page.route(lambda url: not url.startswith(site), refuse)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("response", lambda reply: reply.status >= 400 and problems.append(reply.url))
        yield page
    assert not problems


@pytest.mark.parametrize("name", PAGES)
def test_page_is_whole_at_desktop_and_phone_widths(page, site, name):
    assert page.goto(site + name).ok, "Is it listed in _toc.yml?"
    page.evaluate("document.querySelectorAll('article details').forEach(d => d.open = true)")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth", timeout=3000)

    for image in page.locator("article img").all():
        assert image.evaluate("i => i.naturalWidth") > 0
        assert " " in image.get_attribute("alt"), "Without alt text, Sphinx puts the file's name."

    for link in set(page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)")):
        if link.startswith(site.removesuffix("html/")):
            address, anchor = urldefrag(link)
            target = HTML / unquote(address.removeprefix(site))
            assert target.is_file(), link
            assert not anchor or f'id="{unquote(anchor)}"' in target.read_text(), link

        elif link.startswith("http") and not os.environ.get("GITHUB_REPOSITORY"):
            assert link.rstrip("/") in SOURCES, "Nobody wrote this address."

    broken = """codes => codes.map(c => [c.textContent, c.getBoundingClientRect(), c])
        .filter(([, box, c]) => box.height > 2.4 * parseFloat(getComputedStyle(c).fontSize))
        .map(([text]) => text).filter(text => text.length < 30)"""
    assert not page.eval_on_selector_all("article code span.pre", broken)
    assert not page.locator("mover > mo[stretchy=true]").count(), "Unseen without a maths font."

    page.evaluate("document.querySelectorAll('pre, code').forEach(node => node.remove())")
    assert (HTML / name).stat().st_size < 3e6
    assert not re.findall(r"\\[a-z(\[]+|\$|```", page.locator("article.bd-article").inner_text())


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
def test_chapter_folds_its_solutions_and_labels_its_folds(page, site, chapter):
    assert page.goto(f"{site}notebooks/{chapter.stem}.html").ok
    fold = page.locator("details", has=page.get_by_text("Solution", exact=True)).first
    expect(fold.locator("pre").first).to_be_hidden()
    fold.locator("summary").click()
    expect(fold.locator("pre").first).to_be_visible()
    for cell in page.locator(".cell", has_text="Show the drawing code").all():
        assert cell.locator("img").count()


@pytest.mark.parametrize("name", ["results", "studies", "speed", "benchmarks"])
def test_a_table_on_a_phone_is_not_squeezed_and_says_if_it_scrolls(page, site, name):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site}{name}.html")
    page.evaluate("document.querySelectorAll('article details').forEach(d => d.open = true)")
    page.wait_for_function(
        """[...document.querySelectorAll("article table")].map(table => table.parentNode).every(
            box => box.scrollWidth > box.clientWidth + 1 ==
                getComputedStyle(box, "::before").content.includes("Scroll"))""",
        timeout=10_000,
    )
    squeezed = """cells => cells.filter(p => p.offsetWidth < 100)
        .filter(p => p.offsetHeight > 2.5 * parseFloat(getComputedStyle(p).lineHeight))
        .map(p => p.textContent)"""
    assert not page.eval_on_selector_all("table:has(th:nth-child(4)) p", squeezed)


def test_every_button_of_the_header_shows_the_keyboards_focus(page, site):
    page.goto(f"{site}notebooks/01_why_memory.html")
    page.keyboard.press("Tab")
    buttons = page.locator(".article-header-buttons button:visible").all()
    assert len(buttons) >= 3
    for button in buttons:
        button.focus()
        expect(button).to_have_css("outline-style", "solid")


def test_each_number_in_the_reading_paths_is_a_link(page, site):
    page.goto(site + "index.html")
    assert page.locator("#reading-paths td a").count() > 20
    page.evaluate("document.querySelectorAll('#reading-paths a').forEach(a => a.remove())")
    assert not re.findall(r"\d", page.locator("#reading-paths").inner_text())


def test_maths_is_drawn(page, site):
    page.goto(f"{site}notebooks/00_rnns_from_scratch.html")
    expect(page.locator("math[display=block] msub").first).to_be_visible()


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
def test_chapter_shows_the_lesson_and_no_plumbing(page, site, chapter):
    page.goto(f"{site}notebooks/{chapter.stem}.html")
    text = page.locator("article.bd-article").inner_text()
    plumbing = r"measured:|: True$|claim\(|alt=|Your turn|Running the cell|Show code"
    plumbing += r"|\.check\(|exercises\.(?!lab\.bug)\w"  # a lab's unknown bug is named in its text
    assert not re.findall(plumbing, text, re.M)
    expect(page.locator(".holds").first).to_be_visible()
    expect(page.locator("article a[href$='run.html']").first).to_be_visible()


@pytest.mark.parametrize(
    "chapter",
    ["02_sequences_and_padding", "03_masked_unrolling", "07_burn_in", "appendix_a_sb3_contrib"],
)
def test_a_diagram_moves_by_keys_buttons_and_touch_and_is_still_without_script(
    browser, site, chapter
):
    address = f"{site}notebooks/{chapter}.html"
    with browser.new_page(has_touch=True, viewport={"width": 390, "height": 800}) as page:
        page.goto(address)
        frames = page.locator(".frames").first
        shown = frames.locator("img:visible")
        expect(frames.locator("output")).to_contain_text("1 of ")
        seen, height = [shown.get_attribute("src")], frames.locator("div").bounding_box()["height"]
        frames.get_by_role("slider").press("ArrowRight")
        seen.append(shown.get_attribute("src"))
        frames.get_by_label("Forward").tap()
        seen.append(shown.get_attribute("src"))
        frames.get_by_role("slider").press("Home")
        box, touch = shown.bounding_box(), page.context.new_cdp_session(page)
        for kind, x in (("Start", 60), ("Move", 150), ("Move", 350), ("End", None)):
            points = [{"x": x, "y": box["y"] + box["height"] - 20}] if x else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        expect(frames.get_by_role("slider")).to_have_value(str(frames.locator("img").count() - 1))
        assert len({*seen, shown.get_attribute("src")}) == min(4, frames.locator("img").count())
        assert frames.locator("div").bounding_box()["height"] == height
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(address)
        expect(page.locator(".frames").first.locator("img:visible")).to_have_count(1)
        expect(page.locator(".frames input:visible")).to_have_count(0)


def test_a_figure_enlarges_and_the_animation_stops(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(site + "index.html")
    page.locator("article img").last.click()
    assert page.locator("dialog.enlarged img").bounding_box()["width"] > 700
    page.get_by_role("button", name="Close", exact=True).click()
    page.locator("article img").last.press("Enter")
    expect(page.locator("dialog.enlarged")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("dialog.enlarged")).to_have_count(0)
    page.get_by_role("button", name="Pause").first.click()
    assert page.locator("article img").first.get_attribute("src").startswith("data:")


QUESTIONS = {
    "when is the LSTM state reset?": "state-reset|episode-start|boundary",
    "how do I export my policy?": "export",
    "batch has more rows than the size I asked for": "minibatch-not-the-size",
    "weights become NaN after clipping gradients": "nan",
    "what does burn-in do?": "burn-in",
    "block illegal moves": "illegal|mask-the-actions",
    "keep training a finished run": "continue-for-more|train-longer",
    "agent forgets things from long ago": "forgets|long-task|long-memory",
    "good during training but bad at evaluation": "evaluate-badly|plays-badly",
    "transformer versus LSTM": "transformer|five-memories|which-memory",
    "old hidden states after several PPO epochs": "stale|drift",
    "multi-agent": "multi-agent|several-agents",
    "MARL": "multi-agent|several-agents",
    "PPO settings": "settings-of-ppo$|ppo-settings",
    "how long should burn-in be?": "how-long-should-burn-in",
    "give the value function privileged information": "true-state|critic-may-see|privileged",
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_search_finds_a_questions_section_in_the_top_three(page, site, question):
    page.goto(f"{site}search.html?q={question}")
    links = page.locator("#search-results a")
    expect(links.first).to_be_visible()
    anchors = [urldefrag(link.get_attribute("href"))[1] for link in links.all()[:3]]
    assert any(re.search(QUESTIONS[question], anchor, re.I) for anchor in anchors), anchors


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("rl.train", "api.html#rnnrl_lessons.train"),
        ("rl.long_memory()", "api.html#rnnrl_lessons.long_memory"),
        ("ppo_loss", "04_recurrent_ppo.html#change-4"),
        ("--eval-episodes", "commands.html#"),
        ("rollout_length", "settings.html#"),
        ("install", "run.html#"),
    ],
)
def test_search_finds_a_name_first(page, site, name, address):
    page.goto(f"{site}search.html?q={name}")
    assert address in page.locator("#search-results a").first.get_attribute("href")


@pytest.mark.parametrize("nonsense", ["xyzzyq", "__proto__"])
def test_search_finds_nothing_for_nonsense(page, site, nonsense):
    page.goto(f"{site}search.html?q={nonsense}")
    expect(page.locator("#search-status")).to_have_text("Nothing was found.")


def test_each_study_has_its_own_alt_text(page, site):
    page.goto(site + "studies.html")
    alts = [image.get_attribute("alt") for image in page.locator("article img").all()]
    assert len(set(alts)) == len(alts) > 10


def test_added_lines_stand_out_and_only_claims_get_ticks(page, site):
    for chapter in ("04_recurrent_ppo", "10_your_own_task"):
        page.goto(f"{site}notebooks/{chapter}.html")
        expect(page.locator(".gi").last).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
        assert not page.locator(".holds", has_text="False").count()


def test_claims_with_the_same_words_each_show_their_own_bar(page, site):
    page.goto(f"{site}notebooks/09_debugging.html")
    cells = page.locator(".cell", has_text="The sound program scores").all_text_contents()
    pairs = [
        (re.search(r"assert .* > ([\d.]+) >=", cell), re.search(r"is above ([\d.]+),", cell))
        for cell in cells
    ]
    bars = [(code[1], words[1]) for code, words in pairs if code]
    assert len(set(bars)) > 1 and all(code == words for code, words in bars)


def test_a_claims_bar_and_a_predictions_answer_are_folded(page, site):
    page.goto(f"{site}notebooks/02_sequences_and_padding.html")
    claim, bar = page.locator(".claim summary"), "is above 0.7"
    expect(claim).to_be_hidden()
    page.get_by_text("Show the answer").last.click()
    expect(claim).to_have_text(re.compile(r"it outputs [\d.]+ with the mask"))
    assert bar not in page.locator(".claim").inner_text()
    claim.click()
    assert bar in page.locator(".claim").inner_text()


def test_a_programs_commands_can_be_pasted(page, site):
    for name in ("ppo", "drqn", "sac"):
        page.goto(f"{site}notebooks/programs/{name}.html")
        words = page.locator("article pre").first.inner_text().splitlines()[1].split()
        command = [sys.executable, *words[1:], "--steps", "512"]
        subprocess.run(command, cwd=HTML / "downloads", check=True)


def test_the_reference_has_paths_and_source_links(page, site):
    page.goto(site + "api.html")
    assert not re.findall(
        r"\(\*args|alias of \w+Settings", page.locator("article.bd-article").inner_text()
    )
    for source in HTML.glob("_modules/**/*.html"):
        for link in re.findall(r'href="(?!http)([^"#]+\.html)', source.read_text()):
            assert (source.parent / link).is_file(), (source, link)
    entry = page.locator('[id="rnnrl_lessons.collecting.Collector"]')
    expect(entry).to_contain_text("rnnrl_lessons.collecting.")
    entry.get_by_text("[source]").click()
    expect(page.locator("article")).to_contain_text("class Collector(Acting)")


def test_the_reference_tears_no_sentence_at_a_colon(page, site):
    page.goto(site + "api.html")
    labels = page.locator("dl.field-list > dt").all_text_contents()
    assert "Returns:" in labels and not {"Type:", "Return type:"} & {*labels}
    assert not re.findall(r"\ue000|\(\w+,\) –", page.locator("article.bd-article").inner_text())


def test_each_recipe_shows_its_values(page, site):
    page.goto(site + "settings.html")
    for kind, by_algorithm in recipes.RECIPES.items():
        rows = page.locator(f"#the-{kind}-recipe tbody tr").all()
        cells = [row.locator("td").all_text_contents() for row in rows]
        for column, algorithm in enumerate(by_algorithm, 1):
            shown = {row[0]: row[column] for row in cells if row[column] != "–"}
            assert shown == {k: repr(v) for k, v in recipes.recipe(kind, algorithm).items()}


def test_repository_buttons_only_where_the_build_knew_it(page, site):
    page.goto(f"{site}notebooks/01_why_memory.html")
    buttons = page.locator(".article-header-buttons a[href^=https]")
    assert buttons.count() == (2 if os.environ.get("GITHUB_REPOSITORY") else 0)


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    """Runs a command in a new environment, which has a kernel and nothing of the book's."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.defpath}"
    env["JUPYTER_DATA_DIR"] = str(folder / "jupyter")
    env["PIP_CONSTRAINT"] = str(BOOK.with_name("constraints.txt"))
    env["PIP_NO_COMPILE"] = "1"
    run = partial(subprocess.run, env=env, check=True)
    run(["pip", "install", "--quiet", "ipykernel", "nbclient"])
    run.has_the_library = (folder / "bin" / "rnnrl").exists
    return run


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
def test_a_download_runs_in_a_new_environment(browser, site, newcomer, chapter, tmp_path):
    """Its first cell, every import, and its setup and exercises. nbval does the training."""
    with browser.new_page() as page:
        page.goto(f"{site}notebooks/{chapter.stem}.html")
        page.get_by_label("Download this page").click()
        with page.expect_download() as download:
            page.locator("a.btn-download-source-button").click()
        download.value.save_as(file := tmp_path / download.value.suggested_filename)
    notebook = nbformat.read(file, as_version=4)
    nbformat.validate(notebook)
    first, *cells = notebook.cells
    assert file.name == chapter.name and f"@ {site}downloads/" in first.source
    prose = "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    if newcomer.has_the_library():  # the line is the same in all, and takes seconds
        first.source = re.sub("%pip.*", "", first.source)
    for cell in cells:
        if not {"setup", "exercise"} & {*cell.metadata.get("tags", [])}:
            imports = re.findall(r"(?m)^(?:import .*|from \S+ import [^(\n]*)$", cell.source)
            cell.source = "\n".join(imports)
    notebook.cells = [first, nbformat.v4.new_code_cell(re.sub("%pip.*", "", first.source))]
    notebook.cells += [cell for cell in cells if cell.cell_type == "code" and cell.source]
    nbformat.write(notebook, file)
    newcomer(["jupyter", "execute", file], cwd=tmp_path)
    assert not (tmp_path / "lessons" / "lessons").exists(), "The first cell may be run twice."
    links = re.findall(r"\]\((?!http)([^#) ]+)", prose)
    assert links and not [link for link in links if not (tmp_path / link).exists()]


def test_chapter_1_runs_from_the_site_alone(page, site, newcomer, tmp_path):
    page.goto(site + "run.html")
    install = re.search(r'pip install "(.*)"', page.locator("article pre").first.inner_text())[1]
    newcomer(["pip", "install", "--quiet", install])
    newcomer(["rnnrl", "lessons", "lessons"], cwd=tmp_path)
    newcomer(["jupyter", "execute", "lessons/01_why_memory.ipynb"], cwd=tmp_path)
    archive = zipfile.ZipFile(io.BytesIO(page.request.get(site + "downloads/lessons.zip").body()))
    assert all(archive.read(name) == (tmp_path / name).read_bytes() for name in archive.namelist())


def test_the_contents_open_on_a_phone(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(site + "index.html")
    link = page.locator(".bd-links").get_by_text("Why memory")
    expect(link).not_to_be_in_viewport()
    page.locator("button.primary-toggle:visible").last.click()
    expect(link).to_be_in_viewport()


def test_a_pages_contents_close_once_they_are_used(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(site + "questions.html")
    page.locator("button.secondary-toggle:visible").last.click()
    link = page.locator(".page-toc").get_by_text("Off-policy", exact=True)
    expect(link).to_be_in_viewport()
    link.click()
    expect(link).not_to_be_in_viewport()


def test_dark_mode_follows_the_system(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(site + "index.html")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


@contextmanager
def jupyter_lab(folder, *arguments):
    """A JupyterLab of its own. This gives the address that it would open in a browser."""
    names = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    env = {**os.environ, **dict.fromkeys(names, str(folder / ".lab"))}
    env["JUPYTER_TOKEN"] = secrets.token_hex()
    options = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --LabApp.news_url=None"
    options += " --LabApp.extension_manager=readonly"
    options += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    command = [sys.executable, "-m", "jupyterlab", *options.split(), *arguments]
    kind = "file-to-run-" if any(not word.startswith("-") for word in arguments) else ""
    with subprocess.Popen(command, cwd=folder, env=env) as server:
        try:
            opener = folder / ".lab" / f"jpserver-{kind}{server.pid}-open.html"
            while not (opener.exists() and (found := re.search('href="(.*)"', opener.read_text()))):
                assert server.poll() is None, "JupyterLab did not start."
                time.sleep(0.2)
            yield found[1]
        finally:
            server.terminate()


@pytest.fixture
def lab(tmp_path):
    """The address of chapter 2, in a JupyterLab that works on a copy."""
    name = "02_sequences_and_padding.ipynb"
    shutil.copy(BOOK.with_name("notebooks") / name, tmp_path)
    with jupyter_lab(tmp_path, name) as address:
        yield address


@pytest.mark.parametrize("way", ["make lab", "rnnrl lessons"])
def test_jupyterlab_opens_on_the_start_page_whose_links_work(browser, tmp_path, way, capsys):
    if way == "make lab":
        for folder in (BOOK, BOOK.with_name("notebooks")):
            shutil.copytree(folder, tmp_path / folder.name, ignore=shutil.ignore_patterns("_*"))
        words = re.search(r"jupyter lab (.*)", BOOK.with_name("Makefile").read_text())[1]
    else:
        main(["lessons", str(tmp_path / "mine")])
        words = re.search(r"`jupyter lab (.*)`", capsys.readouterr().out)[1]
    with jupyter_lab(tmp_path, *words.split()) as address, browser.new_page() as page:
        page.set_default_timeout(90_000)
        page.goto(address)
        page.get_by_role("link", name="Shapes and conventions").click()
        page.get_by_role("heading", name="What happens at a boundary").wait_for()


def test_an_edited_program_shows_progress_until_its_cell_ends(browser, tmp_path):
    main(["lessons", str(tmp_path)])
    source = """from editing import edit
import os, time
edit("programs/ppo.py").train(None, 512, seed=0)
while not os.path.exists("seen"):
    time.sleep(0.1)"""
    notebook = nbformat.read(tmp_path / "START_HERE.ipynb", as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    with jupyter_lab(tmp_path, "mine.ipynb") as address, browser.new_page() as page:
        open_and_run(page, address)
        line = page.get_by_text("Training, step 0: recent return")
        line.wait_for()
        (tmp_path / "seen").touch()
        line.wait_for(state="detached")


def open_and_run(page, lab):
    page.set_default_timeout(90_000)
    page.goto(lab)
    page.get_by_text(re.compile(r"\| Idle")).wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()


def save(page):
    page.keyboard.press("Control+s")
    page.get_by_text("Saving completed").wait_for()


def test_an_untrusted_copy_says_how_to_move_a_diagram(browser, lab):
    with browser.new_page(viewport={"width": 1280, "height": 16000}) as page:
        page.set_default_timeout(90_000)
        page.goto(lab)
        page.get_by_text("To step through this diagram, choose Run, then Run All Cells.").wait_for()
        expect(page.locator(".frames img:visible")).to_have_count(1)


def test_jupyterlab_runs_saves_and_reopens_a_chapter(browser, lab, tmp_path):
    (file,) = tmp_path.glob("*.ipynb")
    notebook = json.loads(file.read_text())
    notebook["cells"][-2]["source"] = (
        "import rnnrl_lessons as rl\nrl.train('ppo', 'CartPole-v1', 600).step"
    )
    file.write_text(json.dumps(notebook))
    with browser.new_page(viewport={"width": 1280, "height": 16000}) as page:  # every cell in view
        open_and_run(page, lab)
        page.locator(".jp-OutputArea-output", has_text=re.compile("^608")).wait_for()
        save(page)
        page.reload()
        frames = page.locator(".frames").first
        frames.get_by_label("Forward").click()
        frames.get_by_role("slider").click(position={"x": 3, "y": 8})
        expect(frames.get_by_role("slider")).to_be_focused()
        expect(frames.locator("output")).to_contain_text("1 of 3")
        page.keyboard.press("ArrowRight")
        expect(frames.locator("output")).to_contain_text("2 of 3")
        expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    assert "vnd.jupyter.widget" not in file.read_text()


def test_an_explorer_moves_and_keeps_its_picture_without_a_kernel(browser, lab, tmp_path):
    (file,) = tmp_path.glob("*.ipynb")
    notebook = json.loads(file.read_text())
    cell = next(cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    source = "from rnnrl_lessons import figures\nfigures.sequence_explorer()"
    file.write_text(json.dumps(notebook | {"cells": [cell | {"source": source, "metadata": {}}]}))
    with browser.new_page(viewport={"width": 1280, "height": 2000}) as page:
        open_and_run(page, lab)
        picture = page.locator(".jp-OutputArea-output img")
        hint = page.get_by_text("To move the sliders, run all cells.")
        first = picture.get_attribute("src")
        page.get_by_role("slider").first.press("ArrowRight")
        expect(picture).not_to_have_attribute("src", first, timeout=60_000)
        moved = picture.get_attribute("src")
        expect(hint).to_be_hidden()
        save(page)
        page.goto(lab.replace(file.name, shutil.copy(file, tmp_path / "reopened.ipynb").name))
        expect(picture.locator("visible=true")).to_have_attribute("src", moved, timeout=60_000)
        error = page.get_by_text("model not found")
        error.wait_for(state="attached")
        expect(error).to_be_hidden()
        expect(hint.locator("visible=true")).to_have_count(1)
