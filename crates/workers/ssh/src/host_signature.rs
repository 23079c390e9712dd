//! Checking a server's signature, as RFC 8709, RFC 5656 and RFC 8332 encode it.

use cofferdam_protocol::ssh::Reader;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};

/// Whether `signature` is of `data`, by `key`. P-521 and RSA with SHA-1 never verify.
pub fn verifies(key: &[u8], data: &[u8], signature: &[u8]) -> bool {
    check(Reader(key), data, Reader(signature)).is_some()
}

fn check(mut key: Reader, data: &[u8], mut signature: Reader) -> Option<()> {
    let (kinds, bytes) = ((key.text()?, signature.text()?), signature.string()?);
    let verified = match kinds {
        ("ssh-ed25519", "ssh-ed25519") => {
            UnparsedPublicKey::new(&signature::ED25519, key.string()?).verify(data, bytes)
        }
        (kind @ ("ecdsa-sha2-nistp256" | "ecdsa-sha2-nistp384"), same) if kind == same => {
            let (algorithm, width) = if kind.ends_with("256") {
                (&signature::ECDSA_P256_SHA256_FIXED, 32)
            } else {
                (&signature::ECDSA_P384_SHA384_FIXED, 48)
            };
            let (_curve, point, mut numbers) = (key.string()?, key.string()?, Reader(bytes));
            let fixed = [
                padded(numbers.string()?, width)?,
                padded(numbers.string()?, width)?,
            ]
            .concat();
            UnparsedPublicKey::new(algorithm, point).verify(data, &fixed)
        }
        ("ssh-rsa", hash @ ("rsa-sha2-256" | "rsa-sha2-512")) => {
            let algorithm = if hash.ends_with("256") {
                &signature::RSA_PKCS1_2048_8192_SHA256
            } else {
                &signature::RSA_PKCS1_2048_8192_SHA512
            };
            let (e, n) = (trimmed(key.string()?), trimmed(key.string()?));
            RsaPublicKeyComponents { n, e }.verify(algorithm, data, &padded(bytes, n.len())?)
        }
        _ => return None,
    };
    verified.ok()
}

fn trimmed(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

fn padded(number: &[u8], width: usize) -> Option<Vec<u8>> {
    let number = trimmed(number);
    Some([&vec![0; width.checked_sub(number.len())?][..], number].concat())
}
