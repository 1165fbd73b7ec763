"""From a reviewer's comment to the sentences that are about the photograph."""

import re
from collections.abc import Collection

from jaxcap.data.documents.sentences import sentences_in

_LOST_BREAK = re.compile(
    r"(?<=[a-z)%!?][.!?])(?=[A-Z])|(?<=[a-z][,;:])(?=[A-Za-z])|(?<=[a-z])(?=Regards|Cheers)"
)
"""PCCD deleted its line breaks, and put no space in their place."""
_HELLO = r"(?i:(?:hi|hello|hey|hiya|dear|greetings|good (?:morning|afternoon|evening))\b(?: there| again)?)"
_ADDRESSEE = r" +(?!I\b)(?:[A-Z][\w.-]*?(?: [A-Z]\w*)?|\w+)(?= *(?:[,.!:;]|- |and\b|$))"
_GREETING = re.compile(rf"\W*{_HELLO}(?!-\w)(?:{_ADDRESSEE})?[\s,.!:;-]*")
_COURTESIES = (
    r"(?:and |many |first(?:ly| of all)?,? )?(?:thank'?s|thank ?you)(?! to\b)",
    r"(?:(?:best|kind|kindest|warm|warmest|with) )*regards(?! to\b)",
    r"best wishes|all the best|sincerely\W*$|cheers\b|take care\W*$|see you (?:soon|next)",
    r"(?:good|best of) luck|happy (?:shooting|snapping)|have a (?:great|nice|good) (?:day|week|time)",
    r"keep (?:shooting|it up|up the)|(?:i )?hope (?:this|that|it|my \w+) (?:helps|(?:is|are) helpful)",
)
_TURN = r"[^.!?]*\b(?:but|however|although)\b"
_COURTESY = re.compile(rf"^(?!{_TURN})\W*(?:{'|'.join(_COURTESIES)})[^.!?]*[.!?]*\s*", re.IGNORECASE)
"""It ends at the first stop, as the splitter takes the end of "ask me." for an abbreviation."""
_SIGNED = re.compile(r"\b(?:(?:[Bb]est |[Kk]ind )?Regards|(?i:cheers))\W*+(?:[A-Z]\w*+ ?){0,2}\W*+$")


def critical_sentences(comment: str, language: str, names: Collection[str] = ()) -> list[str]:
    """Without English greetings, thanks and sign-offs, and without `names` that open or close the comment."""
    comment = _LOST_BREAK.sub(" ", comment.replace("\xa0", " ").replace("\r\n", "\n"))
    greeting = _GREETING.match(comment)
    comment = comment[greeting.end() :] if greeting else comment
    name = "|".join(map(re.escape, names))
    if name:
        comment = re.sub(rf"^\W*(?:(?:{name})\b[\s,.!:;-]*)+", "", comment)
        comment = re.sub(rf"(?:(?:{name}) ?){{1,3}}\W{{0,5}}$", "", comment)
    sentences = (
        _SIGNED.sub("", " ".join(sentence.split())).rstrip(" ,-")
        for sentence in sentences_in(comment, language)
    )
    return [rest for each in sentences if any(map(str.isalnum, rest := _COURTESY.sub("", each)))]
