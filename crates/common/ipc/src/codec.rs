//! The only file that knows the encoding, so that bincode can be replaced.

use bincode::config::standard;
use bincode::error::DecodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, FRAME, LARGE};

/// Appends `message` to `bytes`.
pub fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), Error> {
    match bincode::serde::encode_into_std_write(message, bytes, standard()) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::Malformed(error.to_string())),
    }
}

/// The one message that `bytes` hold.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    // The limit stops a declared length from becoming an allocation. bincode charges eight bytes
    // for an integer that may take one on the wire, hence the factor.
    let decoded = if bytes.len() <= FRAME {
        bincode::serde::decode_from_slice(bytes, standard().with_limit::<{ 8 * FRAME }>())
    } else {
        bincode::serde::decode_from_slice(bytes, standard().with_limit::<{ 8 * LARGE }>())
    };
    match decoded {
        Ok((message, length)) if length == bytes.len() => Ok(message),
        Ok(_) => Err(Error::Malformed("bytes follow its end".into())),
        Err(DecodeError::UnexpectedEnd { .. }) => Err(Error::Malformed("it stops short".into())),
        Err(DecodeError::LimitExceeded) => {
            Err(Error::Malformed("it declares too great a length".into()))
        }
        Err(DecodeError::OtherString(why)) => Err(Error::Malformed(why)),
        Err(_) => Err(Error::Malformed("it does not fit its type".into())),
    }
}
