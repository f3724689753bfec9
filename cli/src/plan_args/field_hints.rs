//! Warns of a unit's fields that are valid, but will probably not do what their author expects.

use muster_proto::image;
use muster_proto::plan::{Plan, Spec};

/// The last word of a variable's name that says that it holds a key, as in `WANDB_API_KEY`.
const KEY_WORDS: [&str; 3] = ["KEY", "APIKEY", "TOKEN"];
const PASSWORD_WORDS: [&str; 3] = ["PASSWORD", "PASSWD", "SECRET"];
/// How the tokens of well-known services begin.
const TOKEN_PREFIXES: [&str; 6] = ["hf_", "sk-", "ghp_", "github_pat_", "glpat-", "xoxb-"];
/// A key is at least this long, which `EOS_TOKEN=</s>` is not.
const KEY_BYTES: usize = 16;

/// Returns at most one note of each kind.
pub fn for_plan(plan: &Plan) -> impl Iterator<Item = String> {
    let secret = plan.specs().find_map(secret_in_env);
    let unreused = plan.specs().find_map(reuse_of_a_tag);
    secret.into_iter().chain(unreused)
}

fn looks_like_a_secret(name: &str, value: &str) -> bool {
    let last_word = name.rsplit('_').next().unwrap_or_default().to_uppercase();
    if value.is_empty() || value.starts_with('/') || value.contains("{{") {
        return false;
    }
    let is_key = KEY_WORDS.contains(&last_word.as_str())
        || TOKEN_PREFIXES
            .iter()
            .any(|prefix| value.starts_with(prefix));
    PASSWORD_WORDS.contains(&last_word.as_str()) || (is_key && value.len() >= KEY_BYTES)
}

fn secret_in_env(spec: &Spec) -> Option<String> {
    let mut variables = spec.env.iter();
    let (name, _) = variables.find(|(name, value)| looks_like_a_secret(name, value))?;
    Some(format!(
        "{name} looks like a secret, and `env` is stored where everybody in the pool can read it; \
         run `muster secret set {name}`, and write `secrets: [{name}]` (or --secret {name}) instead"
    ))
}

fn reuse_of_a_tag(spec: &Spec) -> Option<String> {
    let name = spec.image.as_ref()?;
    (spec.reuse && !image::is_named_by_digest(name)).then(|| {
        format!("`reuse` does not apply in the image `{name}`, whose content may change; name it as NAME@sha256:DIGEST")
    })
}

#[cfg(test)]
mod tests {
    use super::looks_like_a_secret;

    #[test]
    fn a_secret_is_told_by_its_name_or_its_start() {
        assert!(looks_like_a_secret("WANDB_API_KEY", "0123456789abcdef0123"));
        assert!(looks_like_a_secret("LOGIN", "hf_0123456789abcdef"));
        assert!(looks_like_a_secret("DB_PASSWORD", "short"));
        assert!(!looks_like_a_secret("EOS_TOKEN", "</s>"));
        assert!(!looks_like_a_secret(
            "TOKENIZER",
            "lab/a-long-name-of-a-model"
        ));
        assert!(!looks_like_a_secret("SSH_KEY", "/home/ada/.ssh/id_ed25519"));
    }
}
