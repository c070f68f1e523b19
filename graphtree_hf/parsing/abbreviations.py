"""English and legal abbreviations, in lower case and without their final period, grouped by what can follow them."""


def _to_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NON_FINAL = _to_set(
    "mr mrs ms messrs mme mlle dr drs prof hon sgt lt capt cpl maj adm gov pres supt insp atty "
    "v vs cf e.g i.e viz approx incl excl w.r.t a.k.a"
)
"""Never the last word of a sentence."""

TITLES = _to_set("gen rep rev sen col fr st mt rt")
"""Precede a name when capitalized. In lower case some are ordinary words."""

NUMBER_PREFIXES = _to_set(
    "art arts para paras par no nos nr app apps appl p pp s ss sec secs sect subs subsec subpara cl cls ch chap sch "
    "sched reg regs r rr vol vols fig figs tab eq ex exh doc docs dkt pt pts ser op n fn ref tel ext est ca c abs tit "
    "ord res rec amend jan feb mar apr jun jul aug sep sept oct nov dec"
)
"""Abbreviations only before a number: "Art. 6" and "no. 1234/05", but not "modern art. It" or "he said no. She"."""

AMBIGUOUS = _to_set(
    "inc ltd co corp plc llc bros jr sr esq etc al seq ibid id cit loc ed eds dept govt univ assn ave blvd rd "
    "supp cir ct cert civ crim evid stat const cong sess dist div ann proc pub eur comm misc ph.d ll.m "
    "cal calif fla tex mich colo conn ariz"
)
"""Can be the last word of a sentence, like initials and dotted forms such as "U.S." and "p.m."."""

CITATION_WORDS = _to_set("fed app rep rev reg mass ill pa so sup super ch p r s c n")
"""The same when capitalized, as in "Fed. R. Civ. P. 12". In lower case some are ordinary words."""

SENTENCE_OPENERS = _to_set(
    "A After All Also Although An And As At Because Before Both But By During Each For From He Her His However I If In "
    "It Its Moreover My No On Our She Since So Some Such That The Their Then There Therefore These They This Those "
    "Thus To Under We What When Where While With You According Accordingly"
)
"""Function words, which are capitalized only at the start of a sentence."""
