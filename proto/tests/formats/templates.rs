//! Putting a cell's parameters into a command.

use std::process::Command as Process;

use muster_proto::plan::{Command, Params, template};
use proptest::prelude::*;

fn output(command: &Command, value: &str) -> String {
    let rendered =
        template::render(command, &Params::from([("v".to_owned(), value.to_owned())])).unwrap();
    let output = Process::new(&rendered.argv[0])
        .args(&rendered.argv[1..])
        .envs(rendered.env)
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Each prints the value between `<` and `>`.
const SCRIPTS: &[&str] = &[
    "printf '<%s>' {{v}}",
    "printf '<%s>' \"{{ v }}\"",
    "printf '<%s>' '{{v}}'",
    "printf %s \"<\"{{v}}'>'",
    "# it's a comment {{v}}\nprintf %s '<{{v}}>'",
    "printf %s \"$(printf '<%s>' {{v}})\"",
    "printf %s \"`printf '<%s>' {{v}}`\"",
    ": \"it's\" 'a \"' \\' $((1 + (2))); (printf '<%s>' {{v}})",
    "printf %s \"$(cat <<E\n<{{v}}>\nE\n)\"",
    "cat <<-'E' >/dev/null\n\tit's\n\tE\nprintf '<%s>' {{v}}",
];

#[test]
fn a_value_arrives_unchanged_wherever_it_stands() {
    for value in [
        "",
        "two  words",
        "it's \"so\"",
        "$HOME `id` $(id)",
        "a\nb",
        "*",
        "\\",
        "-n",
        "; exit 1 #",
        "{{v}}",
        "é",
    ] {
        for script in SCRIPTS {
            let bash = Command::Exec(["bash", "-ec", script].map(String::from).to_vec());
            for command in [Command::Shell(script.to_string()), bash] {
                assert_eq!(output(&command, value), format!("<{value}>"), "{command:?}");
            }
        }
        assert_eq!(
            output(
                &Command::Exec(["printf", "<%s>", "{{v}}"].map(String::from).to_vec()),
                value
            ),
            format!("<{value}>")
        );
    }
}

#[test]
fn other_braces_and_signs_stay_text() {
    let script = r#"printf '%s ' '{{!v}}' '{{.Name}}' {{{v}}} ${{v}} "\{{v}}" $(({{v}} * 2))"#;
    assert_eq!(
        output(&Command::Shell(script.to_owned()), "4"),
        r"{{v}} {{.Name}} {4} $4 \4 8 "
    );
}

proptest! {
    #[test]
    fn no_script_makes_the_reader_panic_or_puts_a_value_into_code(script in r#"(\{\{v\}\}|<<|\$\(|[{}'"`\\$()<# \né-])*"#) {
        let params = Params::from([("v".to_owned(), "VALUE".to_owned())]);
        if let Ok(rendered) = template::render(&Command::Shell(script), &params) {
            prop_assert!(!rendered.argv[2].contains("VALUE"));
        }
    }
}
