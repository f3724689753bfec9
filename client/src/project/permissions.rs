//! Finds the rules in a project's Claude Code settings that give an agent too much power.

use serde_json::Value;

/// Returns the unsafe rules in the content of a settings file.
pub fn unsafe_rules(settings: &[u8]) -> Vec<String> {
    let Ok(settings) = serde_json::from_slice::<Value>(settings) else {
        return vec!["text that is not JSON".to_owned()];
    };
    let permissions = &settings["permissions"];
    let mut rules = Vec::new();
    if let Some(allowed) = permissions["allow"].as_array() {
        let allowed = allowed.iter().filter_map(Value::as_str);
        rules.extend(allowed.filter(|rule| is_unsafe(rule)).map(str::to_owned));
    }
    if permissions["defaultMode"] == "bypassPermissions" {
        rules.push("bypassPermissions".to_owned());
    }
    rules
}

/// Whether a rule of Claude Code's `permissions.allow` lets any command, `sudo` or a recursive deletion run.
fn is_unsafe(rule: &str) -> bool {
    let Some(rest) = rule
        .trim()
        .strip_prefix("Bash")
        .filter(|rest| rest.is_empty() || rest.starts_with('('))
    else {
        return false;
    };
    let words: Vec<&str> = rest
        .split(['(', ')', ':', ' ', ';', '&', '|'])
        .filter(|word| !word.is_empty())
        .collect();
    let is_recursive = |flag: &&str| {
        *flag == "--recursive"
            || (flag.starts_with('-') && !flag.starts_with("--") && flag.contains(['r', 'R']))
    };
    let deletes = |at: usize| {
        words[at + 1..].iter().any(is_recursive)
            || words[at + 1..] == ["*"]
            || words[at].ends_with('*')
    };
    let program = |word: &str| {
        word.trim_end_matches('*')
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let allows_anything = words
        .iter()
        .all(|word| program(word).is_empty() && !word.contains('/'));
    let is_dangerous =
        |at: usize| program(words[at]) == "sudo" || (program(words[at]) == "rm" && deletes(at));
    allows_anything || (0..words.len()).any(is_dangerous)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_rules_that_allow_anything_sudo_or_a_recursive_deletion_are_unsafe() {
        for rule in [
            "Bash",
            "Bash(*)",
            "Bash(:*)",
            "Bash(sudo:*)",
            "Bash(sudo apt *)",
            "Bash(rm -rf:*)",
            "Bash(rm -fR x)",
            "Bash(rm:*)",
            "Bash(/bin/rm *)",
            "Bash(rm*)",
        ] {
            assert!(super::is_unsafe(rule), "{rule}");
        }
        for rule in [
            "Read(*)",
            "BashOutput",
            "Bash(python3:*)",
            "Bash(rm out.txt)",
            "Bash(grep -r:*)",
            "Bash(./scripts/*)",
        ] {
            assert!(!super::is_unsafe(rule), "{rule}");
        }
    }
}
