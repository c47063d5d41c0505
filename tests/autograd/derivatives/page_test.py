"""Drives the page of tape_html in headless Chromium. Argument: print_page."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import urllib.parse
from pathlib import Path
from typing import Any

SKIPPED = 77  # Meson's convention.

# It acts as a user would, and leaves what it sees after each action where --dump-dom shows it.
DRIVER = """<script>{
const all = (query, root = document) => [...root.querySelectorAll(query)];
const texts = (query, root) => all(query, root).map(element => element.textContent);
const errors = [];
window.onerror = message => errors.push(message);
const press = key => document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
const click = place => all(".row")[place].click();
const slide = value => Object.assign(all("input")[0], {value}).dispatchEvent(new Event("input"));
const look = () => ({
  status: texts("#status")[0], title: texts("h2")[0], notes: texts("aside p"),
  later: all(".later").length, bars: all(".row i").map(bar => bar.className), images: all("img").length,
  shades: new Set(all("td").map(cell => cell.style.background)).size,
  tables: Object.fromEntries(all("section").map(s => [texts("h3", s)[0], all("tr", s).map(r => texts("td", r))])),
});
const seen = [look(), ...[ACTIONS].map(action => (action(), look()))];
document.body.textContent = `RESULT:${encodeURIComponent(JSON.stringify({seen, errors}))}:END`;
}</script>"""


class Page(unittest.TestCase):
    def drive(self, which: str, *actions: str) -> Any:
        """What the page shows when it opens, and after each action."""
        page = subprocess.check_output([sys.argv[1], which]).decode()
        self.assertNotRegex(page, "https?:")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "tape.html")
            driver = DRIVER.replace("ACTIONS", ", ".join(f"() => {action}" for action in actions))
            path.write_text(page + driver, encoding="utf-8")
            offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
            flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}/profile", *offline]
            run = subprocess.run(["chromium", *flags, "--dump-dom", path.as_uri()], capture_output=True, timeout=90)
        found = re.search(r"RESULT:(%\S+):END", run.stdout.decode())
        assert found, run.stderr.decode(errors="replace")
        result = json.loads(urllib.parse.unquote(found[1]))
        self.assertEqual(result["errors"], [])
        return result["seen"]

    def test_steps_through_both_passes(self) -> None:
        opened, partial, _, whole, matmul, leaf, first, stays, second = self.drive(
            "small",
            *("click(2)", "press('ArrowRight')", "click(2)", "slide(99)", "(press('ArrowUp'), press('ArrowUp'))"),
            *("slide(1)", "press('ArrowLeft')", "press('ArrowRight')"),
        )
        self.assertEqual(opened["status"], "Backward 2 of 4: #3 add(#2, #1)")
        # h has two users, so its gradient grows from 1 to 2 h + 1.
        self.assertEqual(partial["tables"]["Value"], [["7", "6"]])
        self.assertEqual(partial["tables"]["Gradient"], [["1", "1"]])
        self.assertEqual(whole["tables"]["Gradient"], [["15", "13"]])
        self.assertEqual(matmul["status"], "Backward 4 of 4: #1 h matmul(c0, #0)")
        self.assertEqual(matmul["tables"]["Saved input c0"], [["1", "2"]])
        gradient = [["15", "13"], ["30", "26"]]
        self.assertEqual(matmul["tables"]["Gave to #0"], gradient)
        self.assertEqual(leaf["tables"], {"Value": [["1", "-2"], ["3", "4"]], "Gradient": gradient})
        self.assertGreater(leaf["shades"], 4)
        self.assertEqual((first["status"], first["later"]), ("Forward 1 of 6: #0 w leaf", 5))
        self.assertEqual(first["bars"], [""] * 6)
        self.assertEqual(stays, first)
        self.assertEqual(second["title"], "c0 x constant")

    def test_a_thousand_nodes_with_a_vanishing_gradient(self) -> None:
        opened, leaf = self.drive("deep", "click(0)")
        self.assertEqual(len(opened["bars"]), 1003)
        self.assertEqual([opened["bars"][place] for place in (0, 800, 1000)], ["small", "usual", "large"])
        self.assertEqual([len(row) for row in leaf["tables"]["Gradient"]], [16] * 16)
        self.assertIn("first 16 of 40 rows, 16 of 20 columns", leaf["notes"][0])

    def test_odd_names_and_numbers(self) -> None:
        _, leaf = self.drive("odd", "click(0)")
        self.assertEqual(leaf["title"], "#0 </script><!--<script><img src=x> \"'&amp;\\ größe \ufffd leaf")
        self.assertEqual(leaf["images"], 0)
        self.assertEqual([cell.lstrip("-") for cell in leaf["tables"]["Gradient"][0]], ["inf", "nan", "0.25"])
        self.assertEqual(leaf["bars"][0], "large")


if __name__ == "__main__":
    if not shutil.which("chromium"):
        print("chromium is not installed")
        sys.exit(SKIPPED)
    unittest.main(argv=sys.argv[:1])
