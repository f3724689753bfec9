//! Refuses a change whose request says something that its route would ignore.
//!
//! A field that is left out often means "all" or "for real", so a misspelt `unit` or `dry_run` would destroy work.
//! The types of the bodies cannot refuse unknown fields themselves: several are also stored or sent between
//! releases, where a new field must be ignored. Serde also hides what it ignores below `flatten` and in tagged
//! enums. So the body is compared with what was understood of it.

use axum::http::Uri;
use muster_proto::{Refusal, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// How much of a wrong name a refusal repeats.
const SHOWN_BYTES: usize = 100;
/// A known field is suggested for a name that is at most this many typing errors away from it.
const TYPING_ERRORS: usize = 2;

/// The body of a route that takes no fields: nothing, `null` or `{}`.
pub type NoBody = Option<NoFields>;

/// An object without fields.
#[derive(Serialize, Deserialize)]
pub struct NoFields {}

/// Refuses a query string. Every route that changes something takes its arguments in the body.
pub fn refuse_query(uri: &Uri) -> Result<(), Refusal> {
    match uri.query() {
        None | Some("") => Ok(()),
        Some(query) => Err(Refusal::bad_input(
            format!(
                "this route takes no query, and was given `{}`",
                text::clip(query, SHOWN_BYTES)
            ),
            "put its fields in the JSON body, as docs/http.md shows; nothing was changed",
        )),
    }
}

/// Refuses the JSON `given` if a part of it had no effect on `body`, which was parsed from it.
pub fn refuse_ignored<T: Serialize + DeserializeOwned>(
    given: &Value,
    body: &T,
) -> Result<(), Refusal> {
    let understood = json!(body);
    // The JSON pointers of the objects and arrays that are still to be compared.
    let mut pointers = vec![String::new()];
    while let Some(pointer) = pointers.pop() {
        match (given.pointer(&pointer), understood.pointer(&pointer)) {
            (Some(Value::Object(fields)), known) => {
                let known = known.and_then(Value::as_object);
                for (name, value) in fields {
                    let field = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
                    let is_known = known.is_some_and(|known| known.contains_key(name));
                    if !is_known && is_ignored::<T>(given, &field, &understood) {
                        return Err(unknown_field(&field, name, known));
                    }
                    if has_parts(value) {
                        pointers.push(field);
                    }
                }
            }
            // Serde would fill a struct from an array, so that `[]` would cancel a whole job.
            (Some(Value::Array(_)), Some(Value::Object(_))) => {
                let message = "the request has an array where this route takes an object";
                return Err(Refusal::bad_input(
                    message,
                    "name each field, as docs/http.md shows",
                ));
            }
            (Some(Value::Array(items)), _) => {
                for (index, item) in items.iter().enumerate() {
                    if has_parts(item) {
                        pointers.push(format!("{pointer}/{index}"));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn has_parts(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// Whether the body means the same with nonsense in `field`. That tells an unknown field from a known one
/// which is missing from `understood` only because it has its default value.
fn is_ignored<T: Serialize + DeserializeOwned>(
    given: &Value,
    field: &str,
    understood: &Value,
) -> bool {
    let mut altered = given.clone();
    if let Some(value) = altered.pointer_mut(field) {
        *value = json!([[[-0.5]]]);
    }
    serde_json::from_value::<T>(altered).is_ok_and(|body| json!(body) == *understood)
}

fn unknown_field(pointer: &str, name: &str, known: Option<&Map<String, Value>>) -> Refusal {
    let path = text::clip(pointer.trim_start_matches('/'), SHOWN_BYTES).replace('/', ".");
    let name = text::clip(name, SHOWN_BYTES);
    let mut known_names = known.into_iter().flat_map(Map::keys);
    let remedy = match known_names
        .find(|known| strsim::damerau_levenshtein(&name, known) <= TYPING_ERRORS)
    {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => {
            "docs/http.md lists its fields; if a newer muster sent this, upgrade the coordinator"
                .to_owned()
        }
    };
    Refusal::bad_input(
        format!("this route has no field `{path}`, so nothing was changed"),
        remedy,
    )
}
