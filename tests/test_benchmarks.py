from benchmarks.__main__ import END, PAGE, START, with_tables


def test_writing_a_part_replaces_only_its_own_tables():
    page = f"Method\n{START}{END}Afterword\n"
    for part, tables in (("rules", "old rules\n"), ("reading", "reading\n"), ("rules", "new rules\n")):
        page = with_tables(page, part, tables)
    measured = "<!-- part: reading -->\n\nreading\n<!-- part: rules -->\n\nnew rules\n"
    assert page == f"Method\n{START}{measured}{END}Afterword\n"


def test_the_page_has_its_markers():
    page = PAGE.read_text("utf-8")
    assert page.count(START) == page.count(END) == 1
