description: As review-readonly, and it reaches nothing but its model.
extends: review-readonly
network: none
