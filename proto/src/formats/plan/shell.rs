//! Inspects and rewrites the shell script in a unit's command. It detects scripts that can hide a failure, makes a
//! script stop at its first failure, and keeps a folder on a search path that the script sets.

use super::Command;
use super::template::{script_position, syntax_of};

/// Whether `program`, a name or a path, is a shell that takes the options of `sh`.
pub fn is_shell(program: &str) -> bool {
    matches!(
        program.rsplit('/').next(),
        Some("sh" | "bash" | "dash" | "zsh" | "ksh")
    )
}

/// Whether a part of the command can fail while the shell still exits with 0.
pub fn can_hide_a_failure(command: &Command) -> bool {
    let (options, script) = match command {
        Command::Shell(script) => (&[][..], script),
        Command::Exec(words) => match script_position(words).filter(|&at| at < words.len()) {
            Some(at) => (&words[..at], &words[at]),
            None => return false,
        },
    };
    if !script.contains(['|', ';', '\n']) {
        return false;
    }
    let syntax = without_substitutions(&syntax_of(script));
    let sets_errexit =
        |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('e');
    let stops_at_a_failure = options.iter().any(|word| sets_errexit(word))
        || syntax
            .split("set ")
            .skip(1)
            .filter_map(|rest| rest.split_whitespace().next())
            .any(sets_errexit)
        || syntax.contains("errexit");
    let watches_pipes =
        syntax.contains("pipefail") || options.iter().any(|word| word == "pipefail");
    let has_pipe = syntax.replace("||", "").contains('|');
    (has_pipe && !watches_pipes) || (commands_in(&syntax) > 1 && !stops_at_a_failure)
}

/// `syntax` without what stands in `$(…)`. A pipe there makes a word, and is not the unit's work.
fn without_substitutions(syntax: &str) -> String {
    let mut rest = String::with_capacity(syntax.len());
    let mut depth = 0;
    for letter in syntax.chars() {
        match letter {
            '(' if depth > 0 || rest.ends_with('$') => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            _ => rest.push(letter),
        }
    }
    rest
}

/// Counts the commands that run one after another, whether or not the one before has failed.
fn commands_in(syntax: &str) -> usize {
    const CANNOT_FAIL: &[&str] = &[
        "export", "set", "unset", "if", "else", "fi", "done", "esac", "}",
    ];
    let can_fail = |line: &&str| {
        line.split_whitespace()
            .next()
            .is_some_and(|it| !CANNOT_FAIL.contains(&it))
    };
    let is_continued = |line: &&str| line.trim_end().ends_with(['&', '|']);
    syntax
        .split([';', '\n'])
        .filter(can_fail)
        .filter(|line| !is_continued(line))
        .count()
}

/// Makes the shell of a rendered command stop at the first failure, also within a pipe.
///
/// Debian's and Ubuntu's `sh` has no `pipefail`, so `bash` takes its place if the machine has that.
pub fn make_strict(argv: &mut Vec<String>, bash: Option<&str>) {
    let runs_a_script = |at: &usize| *at == 0 || script_position(argv).is_some();
    let Some(shell) = argv
        .iter()
        .position(|word| is_shell(word))
        .filter(runs_a_script)
    else {
        return;
    };
    let is_plain = matches!(argv[shell].rsplit('/').next(), Some("sh" | "dash"));
    let long_options = argv[shell + 1..]
        .iter()
        .take_while(|word| word.len() > 2 && word.starts_with("--"));
    // bash reads long options only before short ones.
    let place = shell + 1 + long_options.count();
    argv.splice(place..place, ["-e", "-o", "pipefail"].map(String::from));
    if let Some(bash) = bash.filter(|_| is_plain) {
        argv.splice(shell..=shell, [bash.to_owned(), "--posix".to_owned()]);
    }
}

/// Where a rendered command sets the search path `name`, puts `folder` before the value that it gives.
/// The variable `folder_variable` must hold `folder`, so that the folder's name stays out of shell code.
pub fn keep_on_path(argv: &mut [String], name: &str, folder_variable: &str, folder: &str) {
    let assignment = format!("{name}=");
    let script = script_position(argv);
    let is_env = argv
        .first()
        .is_some_and(|program| program.rsplit('/').next() == Some("env"));
    for (position, word) in argv
        .iter_mut()
        .enumerate()
        .filter(|(_, word)| word.contains(&assignment))
    {
        if Some(position) == script {
            let syntax = syntax_of(word);
            let begins_a_word =
                |&at: &usize| at == 0 || syntax[..at].ends_with([' ', '\t', '\n', ';', '&', '(']);
            for at in syntax
                .rmatch_indices(&assignment)
                .map(|(at, _)| at)
                .filter(begins_a_word)
            {
                word.insert_str(at + assignment.len(), &format!("\"${folder_variable}\":"));
            }
        } else if is_env && word.starts_with(&assignment) {
            word.insert_str(assignment.len(), &format!("{folder}:"));
        }
    }
}
