//! Reads a certificate chain and its key from PEM files.
//!
//! No error quotes a file, since any of them may hold a key. That is why the parser's own errors,
//! which do, are never passed on.

use std::io::{self, ErrorKind};
use std::path::Path;

use pem::{Pem, PemError};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError::BadEncoding, Error};

const KEYS: [&str; 3] = ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"];
/// The ends of the labels of sections that cannot be links of a chain.
const NO_LINKS: [&str; 4] = ["KEY", "PARAMETERS", "CRL", "REQUEST"];

const ENCRYPTED: &str = "an encrypted key, which `openssl pkey -in FILE -out NEW` decrypts";
const TRUSTED: &str = "trust settings, which `openssl x509 -in FILE -out NEW` removes";
const PKCS7: &str = "a PKCS #7 bundle, which `openssl pkcs7 -print_certs -in FILE` converts";
const BINARY: &str = "DER, PKCS #12 or UTF-16, which must be converted to PEM in UTF-8";
const NO_PUBLIC_PART: &str = "a key without its public part, as Java's keytool makes them, to which \
    `openssl ec -in FILE -out NEW` adds it";
const BAD_KEY: &str = "a key that is damaged or not supported: it must be RSA of 2048 to 4096 bits, \
    ECDSA on the named curve P-256 or P-384, or Ed25519";
const OLD_CERTIFICATE: &str = "a first certificate that is not supported: it must be X.509 version 3, \
    which `openssl req -x509 -addext subjectAltName=DNS:NAME` makes";

/// What a section holds, by a part of its label. The first match counts.
const CONTENTS: [(&str, &str); 9] = [
    ("ENCRYPTED", ENCRYPTED),
    ("OPENSSH", "an OpenSSH key, and PKCS #8 is needed"),
    ("DSA", "a DSA key, and RSA, ECDSA or Ed25519 is needed"),
    ("TRUSTED", TRUSTED),
    ("REQUEST", "a certificate request, yet to be signed"),
    ("PKCS7", PKCS7),
    ("PUBLIC KEY", "a public key"),
    ("PRIVATE KEY", "a private key; are the two files swapped?"),
    ("CERTIFICATE", "a certificate; are the two files swapped?"),
];

/// No key of a kind that is supported is as short as this in DER, but one for ECDSA that lacks its
/// public part.
const WITHOUT_PUBLIC_PART: std::ops::Range<usize> = 49..100;

pub(super) fn read(chain: &Path, key: &Path, crypto: &CryptoProvider) -> io::Result<CertifiedKey> {
    let (certificates, secret) = (read_file(chain, to_chain)?, read_file(key, to_key)?);
    let der = secret.secret_der();
    let is_ecdsa = memchr::memmem::find(der, b"\x2a\x86\x48\xce\x3d").is_some();
    let lacks_public_part = is_ecdsa && WITHOUT_PUBLIC_PART.contains(&der.len());
    let mismatch = format!("a key that is not that of the first certificate in {chain:?}");
    CertifiedKey::from_der(certificates, secret, crypto).map_err(|error| match error {
        Error::InconsistentKeys(_) => unusable(key, &mismatch),
        _ if lacks_public_part => unusable(key, NO_PUBLIC_PART),
        _ => unusable(key, BAD_KEY),
    })
}

fn to_chain(sections: Vec<Pem>) -> Result<Vec<CertificateDer<'static>>, String> {
    let mut chain = Vec::new();
    for section in &sections {
        if section.tag() == "CERTIFICATE" {
            chain.push(CertificateDer::from(section.contents().to_vec()));
        } else if !NO_LINKS.iter().any(|end| section.tag().ends_with(end)) {
            return Err(contents(section));
        }
    }
    for (number, der) in (1..).zip(&chain) {
        match ParsedCertificate::try_from(der) {
            Err(Error::InvalidCertificate(BadEncoding)) => {
                return Err(format!("a damaged certificate {number}"));
            }
            // The rest are for clients to judge, and some roots in use are of version 1.
            Err(_) if number == 1 => return Err(OLD_CERTIFICATE.into()),
            _ => {}
        }
    }
    let chain = Some(chain).filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| contents(&sections[0]))
}

fn to_key(sections: Vec<Pem>) -> Result<PrivateKeyDer<'static>, String> {
    let Some(key) = sections.iter().find(|it| KEYS.contains(&it.tag())) else {
        let other_key = sections.iter().find(|it| it.tag().ends_with("KEY"));
        return Err(contents(other_key.unwrap_or(&sections[0])));
    };
    PrivateKeyDer::try_from(key.contents().to_vec()).map_err(|_| BAD_KEY.into())
}

fn contents(section: &Pem) -> String {
    let known = CONTENTS.iter().find(|it| section.tag().contains(it.0));
    String::from(known.map_or("a section of an unknown kind", |it| it.1))
}

/// Gives `convert` at least one section. An error is a phrase for what the file holds instead.
fn read_file<T>(path: &Path, convert: fn(Vec<Pem>) -> Result<T, String>) -> io::Result<T> {
    let bytes = crate::fs::read(path).map_err(|error| {
        let name = path.to_string_lossy();
        // In base64, DER starts with the first of these, and PEM with the second.
        let is_encoded = is_base64(&name, "M") || is_base64(&name, "LS0t");
        let message = match is_encoded || name.contains("-BEGIN") {
            true => "expected the path of a PEM file, not its contents".to_owned(),
            false => format!("cannot read {name}: {error}"),
        };
        io::Error::new(error.kind(), message)
    })?;
    let converted = parse(&bytes).map_err(String::from).and_then(convert);
    converted.map_err(|held| unusable(path, &held))
}

/// The parser passes over what it does not recognise, so this makes sure that it was only text.
fn parse(bytes: &[u8]) -> Result<Vec<Pem>, &'static str> {
    // The parser would take an empty line for the end of a section's headers.
    let text = String::from_utf8_lossy(bytes).replace('\n', " ");
    let text = text.replace("\\r", " ").replace("\\n", " ");
    let [begins, ends] = ["-----BEGIN ", "-----END "].map(|line| text.matches(line).count());
    let has_der = |piece: &str| piece.split_whitespace().any(|word| is_base64(word, "MI"));
    let labels = [""].into_iter().chain(text.split("-----"));
    let mut pieces = labels.zip(text.split("-----"));
    let has_stray = pieces.any(|(label, piece)| !label.starts_with("BEGIN ") && has_der(piece));
    Err(match pem::parse_many(&text) {
        _ if bytes.iter().any(|&byte| byte < b'\t') => BINARY,
        _ if bytes.trim_ascii().is_empty() => "nothing: it is empty",
        _ if begins > ends => "a section with no END line, so it may have been cut short",
        _ if begins < ends.max(1) || has_stray => "no BEGIN line for a section, or a damaged one",
        Ok(sections) if sections.len() == ends => return Ok(sections),
        // OpenSSL's older form of encryption keeps the label, and adds a header.
        Err(_) if text.contains("Proc-Type:") => ENCRYPTED,
        Err(PemError::InvalidData(_)) => "text between BEGIN and END that is not base64",
        _ => "a damaged BEGIN or END line",
    })
}

/// Whether `text` begins with `start`, and with a whole line of base64.
fn is_base64(text: &str, start: &str) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    text.starts_with(start) && text.bytes().take_while(is_digit).count() >= 64
}

fn unusable(path: &Path, held: &str) -> io::Error {
    let message = format!("{} cannot be used: it holds {held}", path.display());
    io::Error::new(ErrorKind::InvalidData, message)
}
