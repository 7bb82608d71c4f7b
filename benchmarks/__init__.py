"""The asv suite. The scripts in compare/ time pysolvers beside other libraries."""
