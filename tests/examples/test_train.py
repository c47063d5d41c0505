"""Runs examples/train as a user would: test_train.py PROGRAM [unittest's arguments]."""

import json
import os
import pty
import random
import re
import signal
import struct
import subprocess
import sys
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

PROGRAM = Path(sys.argv.pop(1)).resolve()
CHECKPOINT = "checkpoint.safetensors"


def accuracy(output):
    return float(re.fullmatch(r"test accuracy: (\d+\.\d)%", output.splitlines()[-1])[1])


def read_doubles(path, name):
    """One f64 tensor of a safetensors file."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    start, stop = json.loads(data[8 : 8 + length])[name]["data_offsets"]
    return struct.unpack_from(f"<{(stop - start) // 8}d", data, 8 + length + start)


class TrainCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *arguments, stderr=subprocess.PIPE):
        command = [PROGRAM, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=stderr, text=True)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def train(self, *arguments):
        process = self.start(*arguments)
        output, errors = process.communicate()
        self.assertEqual((process.returncode, errors), (0, ""))
        return output

    def assert_refused(self, message, *arguments):
        process = self.start(*arguments)
        self.assertIn(message, process.communicate()[1])
        self.assertIn(process.returncode, (1, 2))

    def wait_for_epoch(self, process):
        self.assertTrue(any(line.startswith("epoch") for line in process.stdout))

    def results(self, out):
        return {path.name: path.read_bytes() for path in (self.folder / out).iterdir() if path.is_file()}


class Images(TrainCase):
    def test_no_arguments_learn_the_digits(self):
        output = self.train()
        self.assertGreaterEqual(accuracy(output), 97)
        self.assertEqual(len(re.findall(r"^epoch \d+/60 ", output, re.MULTILINE)), 60)
        self.assertIn("true \\ predicted", output)
        for name, word in ("loss.svg", "epoch"), ("confusion.svg", "predicted"):
            self.assertIn(word, list(ElementTree.parse(self.folder / "out" / name).getroot().itertext()))

    def test_the_cnn_learns_the_digits(self):
        output = self.train("--model", "cnn", "--epochs", 20)
        self.assertIn("Conv2d", output)
        self.assertGreaterEqual(accuracy(output), 97)

    def test_each_setting_changes_the_run(self):
        settings = [(), (), ("--seed", 1), ("--lr", 0.01), ("--hidden", 20), ("--batch-size", 10)]
        charts = []
        for setting in settings:
            self.train("--epochs", 2, *setting)
            charts.append(self.results("out")["loss.svg"])
        self.assertEqual(charts[0], charts[1])
        self.assertEqual(len(set(charts)), len(settings) - 1)

    def test_a_terminal_gets_a_progress_bar(self):
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.assertEqual(self.start("--epochs", 1, stderr=terminal).wait(), 0)
        os.write(terminal, b"\n")
        self.assertRegex(os.read(screen, 4096), rb"epoch 1 \[#*\.*\] 1/23")

    def test_mistakes_are_named_and_write_nothing(self):
        for message, *arguments in [
            ("--epochs: expected a whole number", "--epochs", 0),
            ("--batch-size: expected a whole number", "--batch-size", "1.5"),
            ("--seed: expected a whole number", "--seed", 10**30),
            ("--lr: expected a number above 0", "--lr", "nan"),
            ("--epoch", "--epoch", 3),
            ("--model", "--model", "rnn"),
            ("--device", "--device", "gpu"),
            ("is for --model mlp", "--model", "cnn", "--hidden", 5),
            ("is for a CSV file", "--label", "x"),
            ("no folder or file 'nowhere'", "--data", "nowhere"),
            ("train-images-idx3-ubyte", "--data", "."),
            ("no checkpoint", "--resume"),
        ]:
            self.assert_refused(message, *arguments)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_divergence_is_an_error(self):
        self.assert_refused("smaller --lr", "--lr", 1e30)


class Checkpoints(TrainCase):
    def test_more_epochs_match_an_unbroken_run(self):
        self.train("--epochs", 4, "--out", "whole")
        self.train("--epochs", 2)
        self.train("--epochs", 4, "--resume", f"out/{CHECKPOINT}", "--out", "copy")
        self.assertNotIn("epoch 2/4", self.train("--epochs", 4, "--resume"))
        self.assertEqual(self.results("out"), self.results("whole"))
        self.assertEqual(self.results("copy"), self.results("whole"))

    def test_a_stopped_run_resumes_bit_for_bit(self):
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGKILL:
            process = self.start("--batch-size", 2, "--epochs", 100_000)
            self.wait_for_epoch(process)
            # Epochs take milliseconds, so this most likely lands inside one.
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
            process.send_signal(number)
            output = process.stdout.read()
            self.assertEqual(process.wait(), -number if number == signal.SIGKILL else 128 + number)
            epochs = output.count("epoch ") + 3
            self.train("--batch-size", 2, "--epochs", epochs, "--resume")
            self.train("--batch-size", 2, "--epochs", epochs, "--out", "whole")
            self.assertEqual(self.results("out")[CHECKPOINT], self.results("whole")[CHECKPOINT])

    def test_resuming_with_other_settings_is_refused(self):
        self.train("--epochs", 2, "--lr", 0.01)
        before = self.results("out")
        self.assert_refused("trained with --lr 0.01, not 0.003", "--resume")
        self.assert_refused("same options", "--resume", "--lr", 0.01, "--hidden", 5)
        self.assert_refused("Raise --epochs", "--resume", "--lr", 0.01, "--epochs", 1)
        self.assertEqual(self.results("out"), before)

    def test_a_new_run_keeps_the_old_ones(self):
        runs = []
        for seed in range(3):
            output = self.train("--epochs", 1, "--seed", seed)
            runs.append(self.results("out"))
        self.assertIn("out/run-2", output)
        self.assertEqual([self.results("out/run-1"), self.results("out/run-2")], runs[:2])

    def test_two_runs_cannot_share_a_folder(self):
        self.wait_for_epoch(self.start("--epochs", 100_000))
        self.assert_refused("another run is writing")


class Tables(TrainCase):
    def write_table(self, name="flowers.csv", seed=0):
        """Rows sorted by class. Only `time` tells them apart, and f32 could not."""
        draw = random.Random(seed)
        rows = [
            f"{1.7e9 + 10 * kind + draw.random()},{label},{draw.gauss(0, 1e4)},0.1"
            for kind, label in enumerate(["rose", "a<b&c", "iris"])
            for _ in range(50)
        ]
        (self.folder / name).write_text("\n".join(["time,Kind,noise,constant", *rows]))
        return "--data", name, "--label", "kind"

    def test_a_table_is_split_standardised_and_learnt(self):
        output = self.train(*self.write_table())
        self.assertIn("120 training and 30 test rows", output)
        self.assertEqual(accuracy(output), 100)
        self.assertIn("a<b&c", list(ElementTree.parse(self.folder / "out/confusion.svg").getroot().itertext()))

    def test_the_test_rows_do_not_reach_the_statistics(self):
        rows = [f"{2**row},{row % 2}" for row in range(20)]
        (self.folder / "bits.csv").write_text("\n".join(["x,y", *rows]))
        self.assertIn("16 training", self.train("--data", "bits.csv", "--epochs", 1))
        (mean,) = read_doubles(self.folder / "out" / CHECKPOINT, "model.0.mean")
        self.assertEqual(mean * 16 % 1, 0)
        self.assertEqual(int(mean * 16).bit_count(), 16)

    def test_a_spreadsheet_export_gives_the_same_run(self):
        self.train(*self.write_table(), "--epochs", 2, "--out", "clean")
        text = (self.folder / "flowers.csv").read_text().replace(",", ";").replace(".", ",")
        (self.folder / "export.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
        self.train("--data", "export.csv", "--label", "KIND", "--epochs", 2)
        self.assertEqual(self.results("out"), self.results("clean"))

    def test_missing_values_are_filled_from_the_training_rows(self):
        sexes = ["male", "female", "NA", "female"]
        rows = [f'"{row + 1}",{2**row if row % 5 else "NA"},{sexes[row % 4]},NA,{row % 2}' for row in range(20)]
        (self.folder / "gaps.csv").write_text("\n".join(['"",x,sex,empty,y', *rows]))
        output = self.train("--data", "gaps.csv", "--epochs", 1)
        self.assertIn("filled 29 missing values", output)
        self.assertIn("rows of 4 features", output)
        x, female, male, empty = read_doubles(self.folder / "out" / CHECKPOINT, "model.0.mean")
        # The sum of n different powers of two has n bits. The whole file has 16.
        self.assertTrue(any(abs(x * n - round(x * n)) < 1e-6 and round(x * n).bit_count() == n for n in range(12, 16)))
        self.assertAlmostEqual(female + male, 1)
        self.assertEqual(empty, 0)
        self.train("--data", "gaps.csv", "--epochs", 2, "--resume")
        self.train("--data", "gaps.csv", "--epochs", 2, "--out", "whole")
        self.assertEqual(self.results("out"), self.results("whole"))

    def test_messages_name_the_flags(self):
        for message, text in [
            ("add it to --ignore", "a,y\n1,p\nA/5,q\n3,p\n"),
            ("Set --header or --no-header, or for a title --skip-lines", "0,1\n5.1,0\n4.9,1\n"),
            ("set --decimal", "a;y\n1.234;p\n"),
            ("set --delimiter", "a:y\n1:p\n"),
        ]:
            (self.folder / "bad.csv").write_text(text)
            self.assert_refused(message, "--data", "bad.csv")

    def test_columns_can_be_left_out(self):
        self.assertIn("rows of 2 features", self.train(*self.write_table(), "--ignore", "noise", "--epochs", 1))

    def test_a_table_resumes_only_on_the_same_data(self):
        table = self.write_table()
        self.train(*table, "--epochs", 3, "--out", "whole")
        self.train(*table, "--epochs", 1)
        self.assert_refused("other data", *self.write_table("other.csv", seed=1), "--resume")
        self.train(*table, "--epochs", 3, "--resume")
        self.assertEqual(self.results("out"), self.results("whole"))

    def test_a_table_whose_categories_or_classes_moved_is_not_resumed(self):
        rows = "colour,y\n" + "blue,cat\nred,dog\n" * 10
        (self.folder / "pets.csv").write_text(rows)
        self.train("--data", "pets.csv", "--epochs", 1)
        for old, new in [("blue", "white"), ("cat", "fox")]:
            (self.folder / "pets.csv").write_text(rows.replace(old, new))
            self.assert_refused("other data", "--data", "pets.csv", "--resume")

    def test_a_wrong_label_column_is_named(self):
        table = self.write_table()
        self.assert_refused("colour", *table[:3], "colour")
        self.assert_refused("right column", *table[:3], "noise", "--ignore", "kind")
        self.assert_refused("right column", *table[:3], "constant", "--ignore", "kind")
        self.assert_refused("needs images", *table, "--model", "cnn")


if __name__ == "__main__":
    unittest.main()
