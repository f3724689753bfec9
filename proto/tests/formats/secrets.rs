//! Secrets that are sealed to a worker.

use muster_proto::Token;
use muster_proto::secrets::{GrantedSecrets, PrivateKey, Values};

#[test]
fn sealed_secrets_open_only_with_their_key_for_their_lease_and_unchanged() {
    let values = Values::from([
        ("A".to_owned(), "x=1\n\"é\"".to_owned()),
        ("B".to_owned(), "hunter2".to_owned()),
    ]);
    let worker = PrivateKey([1; 32]);
    let lease = Token([7; 16]);
    let sealed = GrantedSecrets::seal(&values, lease, worker.public(), PrivateKey([2; 32]));
    assert_eq!(sealed.open(lease, &worker), Some(values));
    assert_eq!(sealed.open(lease, &PrivateKey([3; 32])), None);
    assert_eq!(sealed.open(Token([8; 16]), &worker), None);

    let mut sent = serde_json::to_value(&sealed).unwrap();
    let ciphertext = sent["values"]["ciphertext"].as_str().unwrap().to_owned();
    assert!(
        !ciphertext.contains("68756e74657232"),
        "hunter2 is there in hexadecimal"
    );
    let other_digit = if ciphertext.starts_with('0') {
        '1'
    } else {
        '0'
    };
    sent["values"]["ciphertext"] = format!("{other_digit}{}", &ciphertext[1..]).into();
    let changed: GrantedSecrets = serde_json::from_value(sent).unwrap();
    assert_eq!(changed.open(lease, &worker), None);
}
