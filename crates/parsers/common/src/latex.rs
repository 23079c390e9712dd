//! The pieces of a formula, as LaTeX.

use cofferdam_parser_sdk::remove_invisible;

/// Each character, and then its command.
const COMMANDS: &str = "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa λlambda μmu µmu \
    νnu ξxi πpi ρrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ∆Delta ΘTheta ΛLambda ΞXi ΠPi \
    ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ±pm ∓mp ×times ÷div ·cdot ⋅cdot ∙cdot ∘circ ≤le ≥ge ≠ne ≈approx ≡equiv ∼sim ≃simeq ≅cong \
    ∝propto ≪ll ≫gg ∞infty ∂partial ∇nabla ∈in ∉notin ∋ni ⊂subset ⊃supset ⊆subseteq ⊇supseteq ∪cup ∩cap ∅emptyset ∀forall \
    ∃exists ¬neg ∧wedge ∨vee ⊕oplus ⊗otimes ⊥perp ∥parallel ∠angle →to ←leftarrow ↔leftrightarrow ⇒Rightarrow ⇐Leftarrow \
    ⇔Leftrightarrow ↦mapsto …ldots ⋯cdots ⋮vdots ⋱ddots ∑sum ∏prod ∐coprod ∫int ∬iint ∭iiint ∮oint ⋃bigcup ⋂bigcap ⋁bigvee \
    ⋀bigwedge ⟨langle ⟩rangle 〈langle 〉rangle ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil ‖Vert ℏhbar ℓell \\backslash ~sim";
const FUNCTIONS: &str = "arccos arcsin arctan arg cos cosh cot coth csc deg det dim exp gcd inf ker lg lim liminf limsup ln \
    log max min Pr sec sin sinh sup tan tanh";
/// The characters that stand for each mark, and its commands for above and for below.
const ACCENTS: &[(&str, &str, &str)] = &[
    ("\u{302}^ˆ", "hat", ""),
    ("\u{303}~˜", "tilde", ""),
    ("\u{304}\u{305}\u{332}¯‾_", "overline", "underline"),
    ("\u{307}˙", "dot", ""),
    ("\u{308}¨", "ddot", ""),
    ("\u{20D7}→", "vec", ""),
    ("⏞⏟", "overbrace", "underbrace"),
];

/// Letters, digits and operators.
pub fn symbols(text: &str) -> String {
    let mut latex = String::new();
    for character in text.chars() {
        let command = || {
            COMMANDS
                .split(' ')
                .find_map(|entry| entry.strip_prefix(character))
        };
        match character {
            '{' | '}' | '#' | '$' | '%' | '&' | '_' => latex.extend(['\\', character]),
            '^' => latex.push_str("\\hat{}"),
            '−' => latex.push('-'),
            '′' => latex.push('\''),
            '∗' => latex.push('*'),
            // PowerPoint stores each variable as one of Unicode's italic letters.
            '𝐴'..='𝑍' => latex.push(char::from(b'A' + (character as u32 - '𝐴' as u32) as u8)),
            '𝑎'..='𝑧' => latex.push(char::from(b'a' + (character as u32 - '𝑎' as u32) as u8)),
            'ℎ' => latex.push('h'),
            // Function application, and the invisible times and comma.
            '\u{2061}'..='\u{2063}' => latex.push(' '),
            '\u{2064}' => latex.push('+'),
            _ if character.is_whitespace() => latex.push(' '),
            _ if character.is_ascii_alphanumeric() => latex.push(character),
            _ => match command() {
                Some(command) => latex.extend(["\\", command, " "]),
                None => latex.push(character),
            },
        }
    }
    latex
}

/// Ordinary words.
pub fn words(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '{' | '}' | '#' | '$' | '%' | '&' | '_' => format!("\\{character}"),
        '\\' => "\\textbackslash{}".into(),
        _ if character.is_whitespace() => " ".into(),
        _ => character.into(),
    });
    format!("\\text{{{}}}", String::from_iter(escaped))
}

/// The name of a variable, or of a function such as `sin`.
pub fn name(text: &str) -> String {
    match text.trim() {
        name if FUNCTIONS.split(' ').any(|known| known == name) => format!("\\{name} "),
        name if name.len() > 1 && name.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
            command("operatorname", &[name])
        }
        _ => symbols(text),
    }
}

/// A command with its arguments, which are LaTeX.
pub fn command(name: &str, arguments: &[&str]) -> String {
    let arguments = arguments
        .iter()
        .map(|argument| format!("{{{}}}", argument.trim()));
    format!("\\{name}{}", String::from_iter(arguments))
}

/// A root. With no degree, it is a square root.
pub fn root(degree: &str, radicand: &str) -> String {
    match degree.trim() {
        "" => command("sqrt", &[radicand]),
        degree => command(&format!("sqrt[{degree}]"), &[radicand]),
    }
}

/// `base` with what is written below and above its right side. Either may be empty.
pub fn scripts(base: &str, below: &str, above: &str) -> String {
    let base = base.trim();
    let is_word = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphabetic());
    let is_number = !base.is_empty() && base.chars().all(|c| c.is_ascii_digit() || c == '.');
    let is_single =
        base.chars().count() == 1 || is_number || base.strip_prefix('\\').is_some_and(is_word);
    let mut latex = if is_single {
        base.into()
    } else {
        format!("{{{base}}}")
    };
    for (mark, script) in [("_{", below.trim()), ("^{", above.trim())] {
        if !script.is_empty() {
            latex.extend([mark, script, "}"]);
        }
    }
    latex
}

/// `base` under an accent, or over it. `mark` is plain text.
pub fn accented(base: &str, mark: &str, is_below: bool) -> Option<String> {
    let mark: char = mark.trim().parse().ok()?;
    let (_, above, below) = ACCENTS.iter().find(|(marks, ..)| marks.contains(mark))?;
    let name = if is_below { below } else { above };
    (!name.is_empty()).then(|| command(name, &[base]))
}

/// `base` with `label` straight above it, or below.
pub fn stacked(base: &str, label: &str, is_below: bool) -> String {
    command(
        if is_below { "underset" } else { "overset" },
        &[label, base],
    )
}

/// `inner` between two brackets, which are plain text.
pub fn bracketed(open: &str, inner: &str, close: &str) -> String {
    let side = |bracket: &str| {
        if bracket.is_empty() {
            ".".into()
        } else {
            symbols(bracket)
        }
    };
    format!("\\left{}{}\\right{}", side(open), inner.trim(), side(close))
}

/// Rows of cells.
pub fn matrix(rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = Vec::from_iter(rows.map(|cells| cells.join(" & ")));
    format!("\\begin{{matrix}}{}\\end{{matrix}}", rows.join(" \\\\ "))
}

/// A whole formula, as Markdown. Nothing, if it is empty.
pub fn formula(latex: &str, is_displayed: bool) -> Option<String> {
    let fence = if is_displayed { "$$" } else { "$" };
    let mut latex = Vec::from_iter(latex.split_whitespace()).join(" ");
    // A space means nothing in a formula, and keeps these from being a comment or a link.
    remove_invisible(&mut latex);
    let latex = latex.replace("<!", "< !").replace("](", "] (");
    (!latex.is_empty()).then(|| format!("{fence}{latex}{fence}"))
}
