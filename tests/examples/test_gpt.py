"""Runs examples/gpt as a user would: test_gpt.py PROGRAM [unittest's arguments]."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
SMALL = ["--width", 16, "--layers", 1, "--context", 20, "--threads", 1, "--length", 40]
VERSE = "Grüße, 世界 🙂\nand back again.\n"


def run(*arguments):
    return subprocess.run(
        [PROGRAM, *map(str, [*SMALL, *arguments])], capture_output=True, encoding="utf-8", check=False
    )


def held_out_losses(output):
    return [float(loss) for loss in re.findall(r"held-out loss (\S+)", output)]


class Gpt(unittest.TestCase):
    def write(self, data):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "text.txt"
        path.write_bytes(data)
        return path

    def train(self, *arguments):
        result = run(*arguments)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return re.sub(r"  \S+ s\n", "\n", result.stdout)

    def assert_refused(self, words, *arguments):
        result = run(*arguments)
        self.assertIn(result.returncode, (1, 2))
        self.assertIn(words, result.stderr)
        self.assertEqual(result.stdout, "")

    def test_learns_a_text_by_heart(self):
        path = self.write(20 * VERSE.encode())
        output = self.train(path, "--steps", 200, "--lr", 0.02, "--temperature", 0.1, "--prompt", "世界")
        self.assertIn(f"{20 * len(VERSE)} characters of {len(set(VERSE))} kinds", output)
        self.assertLess(held_out_losses(output)[-1], 0.2)
        self.assertEqual(output.count((3 * VERSE)[VERSE.index("世") :][:42]), 2)

    def test_default_text_is_the_manual(self):
        losses = held_out_losses(self.train("--steps", 40, "--dropout", 0.1, "--samples", 0))
        self.assertLess(losses[-1], losses[0] - 0.3)

    def test_saved_files_give_the_clean_result(self):
        clean = self.train(self.write(3 * VERSE.encode()), "--steps", 3)
        for end in ("\r\n", "\r"):
            saved = (3 * VERSE).replace("\n", end).encode("utf-8-sig")
            self.assertEqual(self.train(self.write(saved), "--steps", 3), clean)

    def test_text_shorter_than_the_context(self):
        self.assertIn("sample 2", self.train(self.write(b"0123456789abcdefghij"), "--steps", 1))

    def test_bad_input(self):
        self.assert_refused("line 2: this is not UTF-8", self.write("plain\nGrüße".encode("latin-1")))
        for encoding in ("utf-16", "utf-16-le"):
            self.assert_refused("line 1: this is not UTF-8", self.write(("plain " * 9).encode(encoding)))
        self.assert_refused("has 0 characters", self.write(b""))
        self.assert_refused("No such file", self.write(b"").with_name("missing"))
        self.assert_refused("directory", self.write(b"").parent)
        self.assert_refused("the text has no 'é'", self.write(VERSE.encode()), "--prompt", "é")
        self.assert_refused("multiple of the number of heads", "--heads", 3)
        self.assert_refused("from 0 to 1", "--dropout", 2)
        self.assert_refused("--steps", "--steps", 0)


if __name__ == "__main__":
    unittest.main()
