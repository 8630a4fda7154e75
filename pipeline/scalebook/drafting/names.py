"""What a column's name hints at. A hint only lowers the evidence that the values must give."""

import re
from typing import Literal

Hint = Literal["row", "id", "serial", "code", "place", "date", "prose", "count", "exposure", "size", "weight"]

# Each pattern is searched in the name's words, in lower case and with one space between them.
_PATTERNS: dict[Hint, str] = {
    "row": r"^(|column 1|unnamed 0|index level 0|index|row ?(names?|num|number)?)$",
    "id": r"\b(id|key|uuid|guid)( \d+)?$|^id\b|^id(pol|num|code)"
    r"|^(policy|cust(omer)?|client|account|contract|patient|subj(ect)?|person|member|user|household|firm)"
    r"( ?(id|no|nr|num|number|code|ref))?$",
    "serial": r"\b(no|nr|num|number|idx|ref)$|code?$"
    r"|(county|state|firm|house|home|case|school|store|shop|loan|order|item|pat)id$",
    "code": r"code$|\b(type|category|class|group|kind|brand|occupation|industry)$",
    "place": r"\b(zip|post ?code|postal|zipcode|country|county|state|city|town|district|zone|region)"
    r"( ?(id|code|name))?$",
    "date": r"date|\b(day|month|period|time|timestamp|yyyymm(dd)?)$",
    "prose": r"\b(comments?|notes?|remarks?|description|address|e ?mail)$",
    "count": r"\b(counts?|freq|frequency|n?claims|numclaims|cases|deaths|visits|nb)$|^(n|nb|num|number)\b",
    "exposure": r"^(earned )?expo(sure)?s?\b|\bexposures?$|^(policy|person|risk) ?years$",
    "size": r"\b(exp|years?|months|days|duration|period|term|time|insured|holders|policies|pop|population"
    r"|service|risk|size)\b",
    "weight": r"^((sample|sampling|survey|case) ?weights?|weights)$",
}


def hints_at(name: str, *hints: Hint) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", re.sub("^ID(?=[a-z])", "ID ", name))
    return any(re.search(_PATTERNS[hint], " ".join(words).lower()) for hint in hints)
