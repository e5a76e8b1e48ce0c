//! The `Link` header.

use reqwest::header::LINK;

use crate::http::response::Response;

/// The target of the `Link` header's `rel="next"`. A header that cannot be read might hide one, so it is an error.
pub(super) fn next_link(response: &Response) -> Result<Option<&str>, String> {
    let unreadable = || "its Link header cannot be read".to_owned();
    for header in response.headers.get_all(LINK) {
        let mut rest = std::str::from_utf8(header.as_bytes()).map_err(|_| unreadable())?.trim();
        while !rest.is_empty() {
            let (target, after) =
                rest.strip_prefix('<').and_then(|link| link.split_once('>')).ok_or_else(unreadable)?;
            let parameters = split_unquoted(after, ',').next().unwrap_or_default();
            let relations = split_unquoted(parameters, ';')
                .filter_map(|parameter| parameter.split_once('='))
                .filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
            if relations
                .flat_map(|(_, value)| value.trim().trim_matches('"').split_whitespace())
                .any(|relation| relation.eq_ignore_ascii_case("next"))
            {
                return Ok(Some(target));
            }
            rest = after[parameters.len()..].trim_start_matches([',', ' ', '\t']);
        }
    }
    Ok(None)
}

fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |character| {
        quoted ^= character == '"' && !escaped;
        escaped = quoted && character == '\\' && !escaped;
        character == separator && !quoted
    })
}
