<?xml version="1.0" encoding="latin1"?>
<rows xmlns:a="b"><row id="1"><a:n u="kg">1.5</a:n><i/><i k="&#65;">x<![CDATA[<]]>&amp;</i></row><!-- c --><row/></rows>
