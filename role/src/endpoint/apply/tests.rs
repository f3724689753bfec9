//! Tests that the edits in a model's reply are applied to the files of a real folder, and that bad
//! edits are refused.

use std::os::unix::fs::symlink;

use super::*;
use crate::endpoint::proposal::Proposal;

const TRAIN: &str =
    "import os\n\ndef main():\n    rate = 0.1\n    for step in range(9):\n        train(rate)\n";

/// Applies `reply` to a folder with `train.py`, a protected `score.py` and two links. Returns the files that change.
fn apply_to(train: &str, reply: &str) -> Result<Edited, String> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("work");
    fs::create_dir(&root).unwrap();
    fs::write(root.join("train.py"), train).unwrap();
    fs::write(root.join("score.py"), "secret = 1\n").unwrap();
    fs::write(root.join("unseen.py"), "unseen = 1\n").unwrap();
    symlink(folder.path(), root.join("outside")).unwrap();
    symlink("train.py", root.join("alias.py")).unwrap();
    let workspace = Workspace {
        root: &root,
        files: vec!["score.py", "train.py", "unseen.py"],
        shown_whole: &["train.py".to_owned()],
        may_edit: &|path| path != "score.py",
    };
    let edited = workspace.edited(&Proposal::read(reply)?.edits)?;
    workspace.write(&edited).unwrap();
    for (path, text) in &edited {
        assert_eq!(&fs::read_to_string(root.join(path)).unwrap(), text);
    }
    Ok(edited)
}

fn block(old: &str, new: &str) -> String {
    format!("<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n")
}

fn whole(path: &str, text: &str) -> String {
    format!("<file path=\"{path}\">\n{text}</file>\n")
}

#[test]
fn one_change_is_understood_in_every_form_that_models_give_it() {
    let expected = TRAIN.replace("0.1", "0.2");
    let exact = block("    rate = 0.1", "    rate = 0.2");
    for reply in [
        format!("HYPOTHESIS: faster\n\ntrain.py\n{exact}"),
        format!("**./train.py**\n```python\n{exact}```\nIt was:\n```\nrate\n```"),
        format!("```python\ntrain.py\n{exact}```"),
        format!("File: `train.py`\n{exact}").replace('\n', "\r\n"),
        format!("the/file's/path\n{exact}"),
        whole("train.py", &exact),
        exact
            .replace("<<<<<<<", "<<<<")
            .replace("=======", "=====")
            .replace(">>>>>>> REPLACE", ">>>>> replace"),
        block("rate = 0.1", "rate = 0.2"),
        block("rate = 0.1", "    rate = 0.2"),
        block("\n\trate = 0.1  \n", "\n\trate = 0.2\n"),
        block(
            "```python\n    rate = 0.1\n```",
            "```python\n    rate = 0.2\n```",
        ),
        block("0.1", "0.2"),
        block("0.1", "0.3") + &block("0.3", "0.2"),
        whole("train.py", &expected),
        whole("train.py", &format!("```python\n{expected}```\n")),
        format!(
            "Here is the new `train.py`:\n\n```python\n{expected}```\nRun:\n```sh\npython train.py\n```"
        ),
        format!("```\ntrain.py\n{expected}```"),
        format!("Sure!\n```python\n{expected}```"),
    ] {
        let edited = apply_to(TRAIN, &reply);
        assert_eq!(
            edited,
            Ok(Edited::from([("train.py".to_owned(), expected.clone())])),
            "{reply}"
        );
    }
}

#[test]
fn a_replacement_is_indented_as_the_file_is() {
    let reply = block(
        "for step in range(9):\n  train(rate)",
        "for step in range(9):\n  train(rate)\n  rate /= 2\nsave()",
    );
    assert_eq!(
        apply_to(TRAIN, &reply).unwrap()["train.py"],
        format!("{TRAIN}        rate /= 2\n    save()\n")
    );
}

#[test]
fn a_file_keeps_its_line_ends_and_its_byte_order_mark() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let expected = TRAIN.replace("import os", "import os\nimport re");
    for reply in [
        block("import os", "import os\nimport re"),
        whole("train.py", &expected),
    ] {
        assert_eq!(
            apply_to(&windows(TRAIN), &reply).unwrap()["train.py"],
            windows(&expected)
        );
    }
}

#[test]
fn new_files_are_made_and_an_empty_search_appends() {
    let reply =
        whole("lib/a.py", "a\n") + "b.py\n" + &block("", "b") + "train.py\n" + &block("", "main()");
    let edited = apply_to("x = 1", &reply).unwrap();
    assert_eq!(
        edited.values().collect::<Vec<_>>(),
        ["b\n", "a\n", "x = 1\nmain()\n"]
    );
}

#[test]
fn no_edit_leaves_the_code_or_follows_a_link() {
    for path in [
        "../a",
        "/tmp/a",
        "a/../../b",
        ".git/config",
        ".muster-context/a",
        &"n".repeat(300),
    ] {
        assert!(
            apply_to(TRAIN, &whole(path, "x\n"))
                .unwrap_err()
                .contains("is not the path of a file"),
            "{path}"
        );
    }
    for path in ["outside/a", "outside", "alias.py", "train.py/a"] {
        assert!(
            apply_to(TRAIN, &whole(path, "x\n"))
                .unwrap_err()
                .contains("plain files only"),
            "{path}"
        );
    }
    for paths in [["a", "a/b"], ["a/b", "a"]] {
        let reply = paths.map(|path| whole(path, "x\n")).concat();
        assert!(
            apply_to(TRAIN, &reply)
                .unwrap_err()
                .contains("plain files only")
        );
    }
}

#[test]
fn an_edit_that_cannot_be_made_is_refused_with_the_reason() {
    let named = |old: &str| format!("train.py\n{}", block(old, "x"));
    for (reply, reason) in [
        ("I would lower the rate.".to_owned(), "it has no edit"),
        (named("rate = 0.5"), "there is no line `rate = 0.5`"),
        (named("rate = 0"), "there is no line `rate = 0`"),
        (named("rate"), "occur 2 times"),
        (
            named("import os\n    rate = 0.1"),
            "do not follow each other",
        ),
        (block("secret = 1", "x"), "no file that you may change"),
        (
            format!("score.py\n{}", block("secret = 1", "x")),
            "you may not change `score.py`",
        ),
        (
            block("0.1", "0.2") + &named("absent"),
            "there is no line `absent`",
        ),
        (whole("train.py", TRAIN), "leave every file as it was"),
        (whole("unseen.py", "x\n"), "you have not seen all"),
        (
            whole("train.py", "import re\n# ... rest of the code\n"),
            "only a part",
        ),
        ("```python\nrate = 0.2\n```".to_owned(), "only a part"),
    ] {
        let why = apply_to(TRAIN, &reply).unwrap_err();
        assert!(why.contains(reason), "{reply}: {why}");
    }
}
