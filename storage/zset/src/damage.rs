//! Damages valid bytes for the fuzz tests. `bolero` makes each choice, either at random or by trying all in turn.

use bolero::generator::*;

/// Makes one small change to `bytes`: it flips a bit, replaces, inserts or removes a byte, or cuts off the end.
pub fn damage(bytes: &mut Vec<u8>) {
    if bytes.is_empty() {
        return;
    }
    let at = (0..bytes.len()).any();
    match (0..5u8).any() {
        0 => bytes[at] ^= [0x01, 0x02, 0x80].pick(),
        1 => bytes[at] = *[0x00, 0x7F, 0xFF].pick(),
        2 => bytes.insert(at, 0xFF),
        3 => drop(bytes.remove(at)),
        _ => bytes.truncate(at),
    }
}
