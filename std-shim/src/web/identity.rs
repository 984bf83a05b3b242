//! Reads a certificate chain and its key from PEM files.
//!
//! No error quotes a file, since any of them may hold a key. That is why the parser's own errors,
//! which do, are never passed on.

use std::io;
use std::path::Path;

use pem::{Pem, PemError};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, Error};

const KEYS: [&str; 3] = ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"];
const ENCRYPTED: &str = "an encrypted key, which `openssl pkey -in FILE -out NEW` decrypts";

/// What a section holds, by a part of its label. The first match counts.
const CONTENTS: [(&str, &str); 9] = [
    ("ENCRYPTED", ENCRYPTED),
    (
        "OPENSSH",
        "an OpenSSH key, and PKCS #8, PKCS #1 or SEC1 is needed",
    ),
    ("DSA", "a DSA key, and RSA, ECDSA or Ed25519 is needed"),
    (
        "TRUSTED",
        "a certificate with trust settings, which `openssl x509 -in FILE -out NEW` removes",
    ),
    (
        "REQUEST",
        "a certificate request, which has yet to be signed",
    ),
    (
        "PKCS7",
        "a PKCS #7 bundle, which `openssl pkcs7 -print_certs -in FILE` converts",
    ),
    ("PUBLIC KEY", "a public key"),
    ("PRIVATE KEY", "a private key; are the two files swapped?"),
    ("CERTIFICATE", "a certificate; are the two files swapped?"),
];

/// No key of a kind that is supported is as short as this in DER, but one for ECDSA that lacks its
/// public part.
const WITHOUT_PUBLIC_PART: std::ops::Range<usize> = 49..100;

pub(super) fn read(
    certificate: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> io::Result<CertifiedKey> {
    let (chain, secret) = (read_chain(certificate)?, read_key(key)?);
    let der = secret.secret_der();
    let is_ecdsa = memchr::memmem::find(der, b"\x2a\x86\x48\xce\x3d").is_some();
    let lacks_public_part = is_ecdsa && WITHOUT_PUBLIC_PART.contains(&der.len());
    CertifiedKey::from_der(chain, secret, provider).map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            invalid(key, &format!("has a key that is not that of the first certificate in {}", certificate.display()))
        }
        _ if lacks_public_part => invalid(
            key,
            "has a key without its public part, as Java's keytool makes them: `openssl ec -in FILE -out NEW` adds it",
        ),
        _ => invalid(
            key,
            "has a key that is damaged or not supported: it must be RSA of 2048 to 4096 bits, ECDSA on \
             the named curve P-256 or P-384, or Ed25519",
        ),
    })
}

fn read_chain(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let sections = read_sections(path)?;
    // Any other section may be a link of the chain.
    let is_aside = |tag: &str| {
        ["KEY", "PARAMETERS", "CRL", "REQUEST"]
            .iter()
            .any(|end| tag.ends_with(end))
    };
    let (chain, others): (Vec<_>, Vec<_>) =
        sections.iter().partition(|it| it.tag() == "CERTIFICATE");
    if let Some(other) = others
        .iter()
        .find(|it| chain.is_empty() || !is_aside(it.tag()))
    {
        return Err(invalid(
            path,
            &format!(
                "is not a chain of certificates: it holds {}",
                contents(other)
            ),
        ));
    }
    let chain = Vec::from_iter(
        chain
            .iter()
            .map(|it| CertificateDer::from(it.contents().to_vec())),
    );
    for (number, der) in (1..).zip(&chain) {
        let problem = match ParsedCertificate::try_from(der) {
            Err(Error::InvalidCertificate(CertificateError::BadEncoding)) => {
                format!("has a damaged certificate {number}")
            }
            // The rest are for clients to judge, and some roots in use are of version 1.
            Err(error) if number == 1 => format!(
                "begins with a certificate that is not supported ({error}): it must be X.509 version 3, \
                 which `openssl req -x509 -addext subjectAltName=DNS:NAME` makes"
            ),
            _ => continue,
        };
        return Err(invalid(path, &problem));
    }
    Ok(chain)
}

fn read_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let sections = read_sections(path)?;
    if let Some(key) = sections.iter().find(|it| KEYS.contains(&it.tag())) {
        return key
            .contents()
            .to_vec()
            .try_into()
            .map_err(|_| invalid(path, "has a damaged key"));
    }
    let held = contents(
        sections
            .iter()
            .find(|it| it.tag().ends_with("KEY"))
            .unwrap_or(&sections[0]),
    );
    Err(invalid(
        path,
        &format!("has no unencrypted private key: it holds {held}"),
    ))
}

fn contents(section: &Pem) -> &'static str {
    let known = CONTENTS
        .iter()
        .find(|(part, _)| section.tag().contains(part));
    known.map_or("a section of an unknown kind", |(_, contents)| contents)
}

/// Returns at least one. The parser passes over what it does not recognise, so this makes sure that
/// what it passed over was only text.
fn read_sections(path: &Path) -> io::Result<Vec<Pem>> {
    let bytes = crate::fs::read(path).map_err(|error| {
        let name = path.to_string_lossy();
        // In base64, PEM itself starts with the last.
        let is_contents =
            name.contains("-BEGIN") || ["M", "LS0t"].iter().any(|start| is_base64(&name, start));
        let message = match is_contents {
            true => "expected the path of a PEM file, not its contents".to_owned(),
            false => format!("cannot read {name}: {error}"),
        };
        io::Error::new(error.kind(), message)
    })?;
    // The parser takes an empty line for the end of a section's headers.
    let text = String::from_utf8_lossy(&bytes);
    let text = text
        .replace("\\r", " ")
        .replace("\\n", " ")
        .replace('\n', " ");
    let pieces = Vec::from_iter(["", ""].into_iter().chain(text.split("-----")));
    let is_stray = |pair: &[&str]| {
        !pair[0].starts_with("BEGIN ")
            && pair[1].split_whitespace().any(|word| is_base64(word, "MI"))
    };
    let count = |marker| text.matches(marker).count();
    let problem = match pem::parse_many(&text) {
        _ if bytes.iter().any(|&byte| byte < b'\t') => {
            "it is not all UTF-8 text; convert DER or PKCS #12 with openssl, or save UTF-16 as UTF-8"
        }
        _ if bytes.trim_ascii().is_empty() => "it is empty",
        _ if count("-----BEGIN ") > count("-----END ") => {
            "a section has no END line, so the file may have been cut short"
        }
        _ if count("-----BEGIN ") < count("-----END ").max(1)
            || pieces.windows(2).any(is_stray) =>
        {
            "a section has no BEGIN line, or a damaged one"
        }
        Ok(sections) if sections.len() == count("-----END ") => return Ok(sections),
        // OpenSSL's older form of encryption keeps the label, and adds a header.
        Err(_) if text.contains("Proc-Type:") => {
            return Err(invalid(path, &format!("holds {ENCRYPTED}")));
        }
        Err(PemError::InvalidData(_)) => "the text between BEGIN and END is not base64",
        _ => "a BEGIN or END line is damaged",
    };
    Err(invalid(path, &format!("is not valid PEM: {problem}")))
}

/// Whether `text` begins with `start`, and with a whole line of base64.
fn is_base64(text: &str, start: &str) -> bool {
    let line = text
        .bytes()
        .take_while(|&byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
    text.starts_with(start) && line.count() >= 64
}

fn invalid(path: &Path, problem: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("{} {problem}", path.display()),
    )
}
