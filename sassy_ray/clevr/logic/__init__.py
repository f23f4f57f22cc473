"""Learn a rule for each class from object tables and labels, without torch and without any true rule.

Start reading at `learning.py`. A "word" is one trait of one of a rule's objects, such as `gray` in
`large gray cube`. A rule is "wider" than another if more scenes meet it, and "narrower" if fewer do.
"""
